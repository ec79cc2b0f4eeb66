"""Loopback ports for servers that bind them later, or again after a restart.

A port that the system picks can be picked again meanwhile, for any listener or outgoing
connection. These lie below the range that it picks from, in one block for each pytest worker.
"""

import itertools
import os
import socket
from contextlib import suppress

_BLOCK = 1000
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_first = 12_000 + _worker % 20 * _BLOCK
# Two runs on one machine share the blocks, so each starts at a place of its own.
_offsets = itertools.count(os.getpid() * 389)


def free_ports(count):
    """So many ports in a row."""
    for _ in range(_BLOCK):
        ports = [_first + next(_offsets) % _BLOCK for _ in range(count)]
        if ports == sorted(ports) and all(map(_is_free, ports)):
            return ports
    raise AssertionError(f"No {count} ports are free from {_first} on.")


def free_port():
    return free_ports(1)[0]


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
