"""Runs a NATS server and two `holodeck serve` nodes on loopback, until Ctrl-C.

python docs/examples/cluster.py AGENT [--port 8001] [more flags for serve]
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from holodeck import HoloDeckError, load_agent
from holodeck.system import state_folder

HOST = "127.0.0.1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("agent")
    parser.add_argument("--port", type=int, default=8001, help="the first node's port")
    options, flags = parser.parse_known_args()
    server = shutil.which("nats-server", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not server:
        sys.exit("nats-server is not installed. Debian and conda-forge have it under that name.")
    try:
        data = state_folder.create(load_agent(options.agent).folder) / "nats"
    except HoloDeckError as error:
        sys.exit(str(error))
    with socket.create_server((HOST, 0)) as probe:
        nats_port = probe.getsockname()[1]
    store, log = f"nats://{HOST}:{nats_port}", data.with_suffix(".log")

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        place = ["--addr", HOST, "--port", nats_port, "--store_dir", data, "--log", log]
        nats = start(running, nats_port, server, "--jetstream", *place)
        nodes = []
        for port in (options.port, options.port + 1):
            serve = ["serve", options.agent, "--store", store, "--port", port, *flags]
            nodes.append(start(running, port, Path(sys.executable).with_name("holodeck"), *serve))
            print(f"A node is at http://{HOST}:{port} (process {nodes[-1].pid}).", flush=True)
        print(f"The store is {store}. Ctrl-C stops all three.", flush=True)
        # One node may be killed, to see the other take over.
        while nats.poll() is None and any(node.poll() is None for node in nodes):
            time.sleep(0.2)
        sys.exit(f"NATS or both nodes stopped. NATS's log is {log}.")


def start(running: ExitStack, port: int, *command: object) -> subprocess.Popen[bytes]:
    """Return once it listens. Its own session keeps Ctrl-C from stopping NATS before the nodes."""
    if listening(port):
        sys.exit(f"Port {port} is in use. Choose another with --port.")
    process = subprocess.Popen([str(word) for word in command], start_new_session=True)  # noqa: S603
    running.callback(process.wait)
    running.callback(process.terminate)
    while not listening(port):
        if process.poll() is not None:
            sys.exit(f"{command[0]} did not start.")
        time.sleep(0.1)
    return process


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


if __name__ == "__main__":
    main()
