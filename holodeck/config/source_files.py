"""Lists the files that a retrieval tool's `source` names: files, folders and globs."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from msgspec import Struct
from wcmatch import glob

from holodeck.config.tools import RetrievalTool
from holodeck.messages.errors import ConfigError
from holodeck.messages.values import storable

# Without case, since `*.pdf` is meant to find a scanner's `REPORT.PDF` too.
_GLOBS = glob.GLOBSTAR | glob.BRACE | glob.IGNORECASE
_MOST_ALTERNATIVES = 100
# Office leaves a file that starts with ~$ beside each open document.
_HIDDEN = (".", "~$")

logger = logging.getLogger(__name__)
_Warn = Callable[..., None]


class _Found(Struct, frozen=True):
    path: Path
    root: Path
    """The source that led to it, or of a glob, the folder in which that starts."""


def source_files(
    tool: RetrievalTool, agent_folder: Path, warn: _Warn = logger.warning
) -> dict[str, Path]:
    """Each file once, whatever its type, by the name that results give it. This blocks.

    A folder that cannot be listed is among them, and so is a link to a folder.
    """
    found: dict[Path, _Found] = {}
    for source in tool.sources:
        root, paths = files_named_by(source, f"the source of {tool.name}")
        if not (paths or root == source):
            warn("%s finds no file that matches %s.", tool.name, source)
        for path in paths:
            if not _is_excluded(path, tool, root, agent_folder):
                found.setdefault(path, _Found(path, root))
    if len(tool.sources) == 1:
        return {
            _name(f, f.root.parent if f.path == f.root else f.root): f.path for f in found.values()
        }
    named = {
        _name(f, agent_folder if _is_inside(f.root, agent_folder) else f.root.parent): f.path
        for f in found.values()
    }
    if len(named) < len(found):  # Such as ../sales/docs and ../legal/docs.
        common = Path(os.path.commonpath(found))
        return {_name(each, common): each.path for each in found.values()}
    return named


def files_named_by(source: Path, role: str) -> tuple[Path, list[Path]]:
    """The part of a path or glob that exists, and the files. A real `[draft]` folder is no pattern.

    `role` says in an error what the source is.
    """
    root = next(path for path in (source, *source.parents) if os.path.exists(path))  # noqa: PTH110
    rest = source.relative_to(root).parts
    if rest and not (root.is_dir() and glob.is_magic(rest[0], flags=_GLOBS)):
        raise ConfigError(f"{source}, {role}, does not exist.")
    return root, list(_matches(root, "/".join(rest), role) if rest else _files_in(root))


def _matches(root: Path, pattern: str, role: str) -> Iterator[Path]:
    try:
        names = glob.glob(pattern, flags=_GLOBS, root_dir=root, limit=_MOST_ALTERNATIVES)
    except Exception as error:  # wcmatch does not export the error of its limit.
        raise ConfigError(f"{root / pattern}, {role}: {error}.") from None
    matched = {root / name for name in names}
    for path in sorted(matched):
        if matched.isdisjoint(path.parents) and not path.name.startswith("~$"):
            yield from _files_in(path)


def _files_in(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield source
        return
    closed: list[OSError] = []
    for parent, folders, files in os.walk(source, onerror=closed.append):
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        yield from (Path(parent, file) for file in sorted(files) if not file.startswith(_HIDDEN))
        yield from filter(Path.is_symlink, (Path(parent, folder) for folder in folders))
    yield from (Path(error.filename) for error in closed)


def _is_excluded(path: Path, tool: RetrievalTool, root: Path, agent_folder: Path) -> bool:
    """A glob may start at the source or at the agent's folder. One with no `/` starts anywhere."""
    if not tool.excluded:
        return False
    names = [Path(os.path.relpath(path, base)) for base in (root, agent_folder)]
    above = (each for name in names for each in (name, *name.parents))
    places = {place for place in above if place.name not in ("", "..")}
    texts = {f"{place.as_posix()}/" for place in places}
    for typed in tool.excluded:
        pattern = Path(typed).expanduser()
        if pattern.is_absolute():
            pattern = Path(os.path.relpath(pattern, agent_folder))
        matcher = _matcher(pattern.as_posix(), tool.name)
        if pattern in places or any(map(matcher.match, texts)):
            return True
    return False


@lru_cache(256)
def _matcher(pattern: str, tool: str) -> glob.WcMatcher[str]:
    try:
        return glob.compile(pattern, flags=_GLOBS | glob.MATCHBASE, limit=_MOST_ALTERNATIVES)
    except Exception as error:  # wcmatch does not export the error of its limit.
        raise ConfigError(f"!{pattern}, in the source of {tool}: {error}.") from None


def _is_inside(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and ".." not in path.relative_to(folder).parts


def _name(found: _Found, base: Path) -> str:
    return storable(found.path.relative_to(base).as_posix())
