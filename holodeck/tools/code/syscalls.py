"""A seccomp filter, for what bubblewrap's namespaces and the runner's counts do not hold."""

import errno
import os
import platform
import struct

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""The column in the tables below, and the kernel's id of the architecture."""
_REFUSED = {
    # Memory that belongs to no process.
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    # It fills a disk between two looks. The C library writes zeros instead.
    "fallocate": (285, 47),
    # The keys of our login session are inherited.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # A tool that runs beside the code would follow a link out of the workspace, or hang on a pipe.
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "mknod": (133, None),
    "mknodat": (259, 33),
    # Its requests would pass no filter.
    "io_uring_setup": (425, 425),
    # They take room that no file's size shows, and can set a file's mode.
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
}
_IGNORED_FOR_ROOT = {
    # Root owns the machine's /dev/null, even with no capabilities. `shutil.copy` needs a success.
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
}
_SOCKET = (41, 198)
_LAST_FAMILY = 16
"""Netlink. Some later families, such as a virtual machine's vsock, know no network namespace."""
_LAST_CALL = 0x3FFFFFFF
"""Higher numbers are the x32 forms of the same calls."""

_LOAD, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x15, 0x25, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000


def seccomp_filter() -> bytes:
    """A classic BPF program, or nothing on another kind of machine."""
    if platform.machine() not in _MACHINES or struct.calcsize("P") != 8:
        return b""
    column, architecture = _MACHINES[platform.machine()]
    refuse = _RETURN, 0, 0, _ERRNO | errno.EOPNOTSUPP
    answers = [(numbers[column], refuse) for numbers in _REFUSED.values()]
    if os.getuid() == 0:
        succeed = _RETURN, 0, 0, _ERRNO
        answers += [(numbers[column], succeed) for numbers in _IGNORED_FOR_ROOT.values()]
    # Each step is an operation, the steps to skip if it holds and if it does not, and a value.
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), refuse]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_ABOVE, 0, 1, _LAST_CALL), refuse]
    for number, answer in answers:
        steps += [(_IF_EQUAL, 0, 1, number), answer] if number else []
    steps += [(_IF_EQUAL, 0, 3, _SOCKET[column]), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
    steps += [(_IF_ABOVE, 0, 1, _LAST_FAMILY), refuse, (_RETURN, 0, 0, _ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in steps)
