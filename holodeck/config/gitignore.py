"""Says what git ignores by its rules alone, so git need not be installed, nor a repository made."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from wcmatch import glob

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
_LINE = re.compile(r"(!?)(.*?)(/?)(?<!\\) *")


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    is_exception: bool
    is_for_folders: bool


class GitIgnore:
    """For the files of some projects' folders. It reads each `.gitignore` once."""

    def __init__(self, projects: Collection[Path]) -> None:
        self._projects = projects
        # A rule that ignores a project's whole folder says nothing of what is in it.
        self._ignored = {above: False for each in projects for above in (each, *each.parents)}
        self._rules: dict[Path, list[tuple[str, _Rule]]] = {}

    def ignores(self, path: Path) -> bool:
        if path not in self._ignored and path != path.parent:
            self._ignored[path] = self.ignores(path.parent) or self.lists(
                path.parent, path.name, is_folder=path.is_dir()
            )
        return self._ignored.get(path, False)

    def lists(self, folder: Path, name: str, *, is_folder: bool) -> bool:
        """Whether a rule ignores this very entry, whatever holds for its folder."""
        for way, rule in self._rules_for(folder):
            if (is_folder or not rule.is_for_folders) and rule.pattern.match(way + name):
                return not rule.is_exception
        return False

    def _rules_for(self, folder: Path) -> list[tuple[str, _Rule]]:
        """Those that hold in a folder, the strongest first, each with the way from its file."""
        if folder not in self._rules:
            files = [folder / ".gitignore"]
            if _is_repository(folder):
                files += [folder / ".git/info/exclude", Path.home() / ".config/git/ignore"]
            found = [("", rule) for file in files for rule in _last_first(file)]
            if not self._is_top(folder):
                above = self._rules_for(folder.parent)
                found += ((f"{way}{folder.name}/", rule) for way, rule in above)
            if folder in self._projects:  # As under the `*` of a repository of dotfiles.
                found = [(way, rule) for way, rule in found if not _ignores_way(rule, way)]
            self._rules[folder] = found
        return self._rules[folder]

    def _is_top(self, folder: Path) -> bool:
        """That of a repository, or where there is none, of a project."""
        if folder == folder.parent or _is_repository(folder):
            return True
        return folder in self._projects and not any(map(_is_repository, folder.parents))


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _ignores_way(rule: _Rule, way: str) -> bool:
    """Whether the rule ignores the folder to which the way leads."""
    return bool(way and not rule.is_exception and rule.pattern.match(way.rstrip("/")))


def _last_first(file: Path) -> Iterator[_Rule]:
    try:
        lines = file.read_text("utf-8-sig", "replace").splitlines()
    except OSError:
        return
    for line in reversed(lines):
        if (parts := _LINE.fullmatch(line)) and parts[2] and not line.startswith("#"):
            exception, pattern, slash = parts.groups()
            pattern = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
            for regex in glob.translate(pattern, flags=_FLAGS)[0]:
                yield _Rule(re.compile(regex), bool(exception), bool(slash))
