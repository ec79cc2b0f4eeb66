"""The files that go neither into an image nor to a model: keys, conversations, what git ignores."""

import os
import re
import sqlite3
import zlib
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec

from holodeck.config.schema import Agent, McpTool
from holodeck.system import state_folder

TEST_ATTACHMENTS = "test-attachments"
"""Beside an agent file, the users' files that `sessions show --as-test` has saved."""
SECRET_NAMES = (
    *(".env", ".env.*", ".env[-_]*", "*.env", ".envrc", state_folder.NAME),
    *(".git", ".git-credentials", ".netrc", ".npmrc", ".pgpass", ".pypirc"),
    *(".aws", ".azure", ".docker", ".kube", ".ssh"),
)
_FILE_VARIABLES = (
    *("HOLODECK_STORE", "HOLODECK_NATS_CREDS", "HOLODECK_NATS_KEY"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "PGPASSFILE"),
)
_BESIDE_A_STORE = re.compile(r"-(wal|shm|journal|reserve|process-[^/\\]*)$")
"""As `sessions.db-wal`, which holds the latest messages."""
_HEAD = 8192
_STORE = re.compile(rb"SQLite format 3\0.{52}HOLO", re.DOTALL)
_STORE_ID = int.from_bytes(b"HOLO")
_EXPORT = re.compile(rb'\{"format": ?"holodeck-sessions"')
_PRIVATE_KEY = re.compile(rb"PRIVATE KEY-----(\\[rn]|\s)+(Proc-Type|[A-Za-z0-9+/]{40})")


def named_as_secret(agent: Agent) -> tuple[Path, ...]:
    """The files that an agent's settings show to be secret, whatever their names and contents."""
    files = [tool.env_file for tool in agent.tools if isinstance(tool, McpTool) and tool.env_file]
    texts = (agent.environment.get(name, "").strip() for name in _FILE_VARIABLES)
    paths = (os.path.expanduser(text) for text in texts if text and "://" not in text)  # noqa: PTH111
    return (*files, *(Path(path).absolute() for path in paths))


class PrivateFiles:
    """Those of an agent and its team. Its methods read the disk."""

    def __init__(self, agent: Agent) -> None:
        self._folders = {member.folder for member in (agent, *agent.team.values())}
        self._named = {_real(path) for path in agent.secret_files}
        self._rules: dict[Path, GitIgnoreSpec] = {}
        self._ignored: dict[Path, bool] = {}

    def is_private(self, path: Path) -> bool:
        return self.holds_secrets(path) or TEST_ATTACHMENTS in self.own_parts(path)

    def holds_secrets(self, path: Path) -> bool:
        """Keys, or a store or an export of conversations. A link is as its target."""
        names = (name.lower() for name in (path.name, *self.own_parts(path)))
        if any(fnmatchcase(name, secret) for name in names for secret in SECRET_NAMES):
            return True
        real = _real(path)
        store = Path(_BESIDE_A_STORE.sub("", str(real)))
        if real in self._named or store in self._named:
            return True
        # Closing a database's file would drop the locks that this process holds on it.
        if any(os.path.lexists(f"{store}-{log}") for log in ("wal", "journal")):
            return _is_open_store(store)
        head = _head(real)
        is_store = _STORE.match(head if store == real else _head(store))
        return bool(is_store or _EXPORT.match(head) or _PRIVATE_KEY.search(head))

    def own_parts(self, path: Path) -> tuple[str, ...]:
        """Those of its real path, less the ones that it shares with an agent's folder."""
        real = _real(path)
        shared = (len(Path(os.path.commonpath([real, each])).parts) for each in self._folders)
        return real.parts[max(shared) :]

    def is_git_ignored(self, path: Path) -> bool:
        """By the rules alone, so git need not be installed, nor the folder a repository yet."""
        return self._is_ignored(path) or self._is_ignored(_real(path))

    def _is_ignored(self, path: Path) -> bool:
        if any(folder.is_relative_to(path) for folder in self._folders):
            return False
        if path not in self._ignored:
            self._ignored[path] = self._is_ignored(path.parent) or self._is_listed(path)
        return self._ignored[path]

    def _is_listed(self, path: Path) -> bool:
        """The nearest `.gitignore` that has a word on it decides."""
        top = next((above for above in path.parents if os.path.lexists(above / ".git")), None)
        for folder in path.parents:
            name = path.relative_to(folder).as_posix() + "/" * os.path.isdir(path)  # noqa: PTH112
            if (verdict := self._rules_of(folder).check_file(name).include) is not None:
                return verdict
            if folder == top or (not top and folder in self._folders):
                break
        return False

    def _rules_of(self, folder: Path) -> GitIgnoreSpec:
        if folder not in self._rules:
            files = [folder / ".gitignore"]
            if os.path.lexists(folder / ".git"):
                files[:0] = [Path.home() / ".config/git/ignore", folder / ".git/info/exclude"]
            below = (each.relative_to(folder) for each in self._folders if folder in each.parents)
            names = [f"{name.as_posix()}/" for name in below]
            # A rule that ignores an agent's whole folder says nothing of what is in it.
            rules = (rule for file in files for rule in _rules_in(file))
            kept = [rule for rule in rules if not any(map(rule.match_file, names))]
            self._rules[folder] = GitIgnoreSpec([each for rule in kept for each in rule.patterns])
        return self._rules[folder]


def _rules_in(file: Path) -> list[GitIgnoreSpec]:
    """Git passes over a line that is no pattern."""
    rules = []
    with suppress(OSError):
        for line in file.read_text("utf-8-sig", "replace").splitlines():
            with suppress(ValueError, re.error):
                rules.append(GitIgnoreSpec.from_lines([line]))
    return rules


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_open_store(path: Path) -> bool:
    """A database that cannot be asked, such as a locked one, is taken for a store."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            return bool(database.execute("PRAGMA application_id").fetchone() == (_STORE_ID,))
    except sqlite3.Error:
        return True


def _head(path: Path) -> bytes:
    """How a file begins, unpacked if it is gzipped."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            head = file.read(_HEAD)
        return zlib.decompressobj(31).decompress(head, _HEAD) if head[:2] == b"\x1f\x8b" else head
    except (OSError, zlib.error):
        return b""
