"""Finds the processes that one test has started."""

from contextlib import suppress

import psutil


def processes(temporary, word="stream-json"):
    """The living processes of this test with `word` as an argument: by default, Claude's."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            folder = process.environ().get("HOLODECK_CLAUDE_FOLDER", "")
            if folder.startswith(f"{temporary}/") and word in process.cmdline():
                found.append(process)
    # Between fork and exec, a child of the CLI looks like the CLI.
    return [process for process in found if not _is_child_of(process, found)]


def private_folders(temporary):
    """All in the temporary folder but the workspaces, which outlast a subprocess."""
    return [path for path in temporary.iterdir() if "holodeck-workspaces" not in path.name]


def _is_child_of(process, others):
    with suppress(psutil.Error):
        return process.ppid() in [other.pid for other in others]
    return True
