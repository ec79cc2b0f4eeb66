"""The CLI's own sandbox for Bash, with each of its lenient defaults turned off."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from holodeck.backends.claude.folders import Folders
from holodeck.config import Agent
from holodeck.config.environment import user_folder
from holodeck.messages.errors import BackendInitError

_OF_AN_INSTALLATION = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_IN_ETC = ("alternatives", "fonts", "group", "ld.so.cache", "localtime", "mime.types", "passwd")
_WRITABLE_FOR_ALL = "/tmp/claude"  # noqa: S108
"""The CLI would let every conversation's commands write here."""
_TRIAL = ("--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true")


def require(agent: Agent) -> None:
    """The CLI looks only for the programs, and a container may forbid what they do. This blocks."""
    path = agent.environment.get("PATH", os.defpath)
    found = {name: shutil.which(name, path=path) for name in ("bwrap", "socat")}
    if missing := [name for name, program in found.items() if not program]:
        problem = f"{' and '.join(missing)} cannot be found"
    else:
        trial = subprocess.run(  # noqa: S603
            [str(found["bwrap"]), *_TRIAL], env={"PATH": path}, capture_output=True, check=False
        )
        if not trial.returncode:
            return
        problem = trial.stderr.decode(errors="replace").strip().rstrip(".") or "bwrap failed"
    raise BackendInitError(
        f"Bash runs in a sandbox for every owner but `default`, and that cannot start: {problem}. "
        "It needs Linux, bubblewrap and socat (apt install bubblewrap socat), and user namespaces. "
        "`claude.bash.sandbox: false` lets every owner's commands run as this process does."
    )


def settings(
    agent: Agent, folders: Folders, private: Iterable[Path], secrets: Iterable[str]
) -> dict[str, Any]:
    """Commands see the installed programs and the two folders, and have no network."""
    prefixes = {"/", "/usr", "/usr/local", sys.prefix, sys.base_prefix}
    installed = [Path(prefix, name) for prefix in sorted(prefixes) for name in _OF_AN_INSTALLATION]
    installed = [*filter(Path.exists, (*installed, *(Path("/etc", name) for name in _IN_ETC)))]
    # An agent may itself be installed among the programs.
    own = [*(each.folder for each in (agent, *agent.team.values())), user_folder()]
    own += (Path(f"{file}{end}") for file in agent.secret_files for end in ("", "-wal", "-shm"))
    among = [path for path in map(Path.resolve, own) if not set(installed).isdisjoint(path.parents)]
    # For a missing one, such as `config.yml`, the sandbox would make an empty file.
    hidden = [path for path in (*private, *among) if path != folders.shared and path.exists()]
    unwritable = [_WRITABLE_FOR_ALL, *([folders.shared] if folders.is_read_only else hidden)]
    paths: dict[str, Iterable[object]] = {
        "denyRead": ["/", *hidden],
        "allowRead": [*installed, folders.shared, folders.own],
        "allowWrite": [folders.own],
        "denyWrite": unwritable,
    }
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        "autoAllowBashIfSandboxed": False,
        "network": {"allowedDomains": [], "deniedDomains": ["*"], "strictAllowlist": True},
        "filesystem": {key: [*map(str, each)] for key, each in paths.items()},
        # To unset them in the shell is not enough, since /proc shows what it started with.
        "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in secrets]},
    }
