"""Ties a subprocess's life to ours, so that not even `kill -9` leaves it running.

This file is also the launcher that does so. It imports nothing of the package, to start quickly.
"""

import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def die_with_parent(command: list[str], *, descendants: bool = False) -> list[str]:
    """A command that becomes `command`, which Linux kills when the thread that started it ends.

    With `descendants` it leads a process group, and the rest of the group ends with it. That is
    for launchers such as `npx`, whose real program is a grandchild. Elsewhere this does nothing.
    """
    if sys.platform != "linux":
        return command
    return [sys.executable, "-I", "-S", __file__, "group" if descendants else "alone", *command]


def _signal_on_parent_death(number: int) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def _end_group_after(leader: int) -> None:
    os.closerange(0, 3)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM, signal.SIGINT})
    _signal_on_parent_death(signal.SIGUSR1)
    while os.getppid() == leader:
        signal.sigwait({signal.SIGUSR1})
    os.killpg(leader, signal.SIGKILL)


def _launch(scope: str, *command: str) -> None:
    _signal_on_parent_death(signal.SIGKILL)
    if scope == "group":
        if os.getpgrp() != (leader := os.getpid()):
            os.setsid()
        if os.fork() == 0:
            _end_group_after(leader)
            return
    # Python ignores these two, and a program that it becomes would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)  # noqa: S606
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}.")


if __name__ == "__main__":
    _launch(*sys.argv[1:])
