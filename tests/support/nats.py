"""Real NATS servers with JetStream on free loopback ports, which a test can kill and restart.

with Nats(tmp_path, servers=3) as nats:
    Runtime(agent, store=nats.url)
    nats.servers[0].kill()
    nats.servers[0].start()
"""

import asyncio
import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress

import nats

from tests.support.ports import free_ports
from tests.support.programs import program

PATIENCE = 60


class NatsServer:
    def __init__(self, folder, port, monitor_port, config):
        self.folder = folder
        self.port = port
        self.process = None
        self._monitor_port = monitor_port
        folder.mkdir(parents=True)
        (folder / "nats.conf").write_text(
            f"server_name: {folder.name}\nlisten: 127.0.0.1:{port}\n"
            f"http: 127.0.0.1:{monitor_port}\njetstream {{ store_dir: '{folder}' }}\n{config}\n"
        )

    def launch(self):
        with (self.folder / "nats.log").open("a") as log:
            command = [program("nats-server"), "--config", self.folder / "nats.conf"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def start(self):
        """Start it again with its data. In a cluster, most of the others must be running."""
        self.launch()
        self.wait_until_healthy()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def monitor(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self._monitor_port}/{path}", timeout=5) as reply:
            return json.load(reply)

    def wait_until_healthy(self):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                if self.monitor("healthz")["status"] == "ok":
                    return
            time.sleep(0.02)
        raise AssertionError(f"NATS did not start:\n{(self.folder / 'nats.log').read_text()}")


class Nats:
    """One server or a cluster. `config` is added to each server's configuration file."""

    def __init__(self, folder, servers=1, config=""):
        ports = free_ports(3 * servers)
        routes = ", ".join(f"nats://127.0.0.1:{port}" for port in ports[2::3])
        self.servers = []
        for number in range(servers):
            port, monitor_port, route_port = ports[3 * number : 3 * number + 3]
            cluster = (
                f"cluster {{ name: test, listen: 127.0.0.1:{route_port}, routes: [{routes}] }}"
            )
            own = f"{config}\n{cluster if servers > 1 else ''}"
            self.servers.append(NatsServer(folder / f"nats-{number}", port, monitor_port, own))
        self.hosts = ",".join(f"127.0.0.1:{server.port}" for server in self.servers)
        self.url = f"nats://{self.hosts}"

    def stream_state(self, stream):
        """Its `messages`, `last_seq` and so on, as the first server has them."""
        [account] = self.servers[0].monitor("jsz?streams=true")["account_details"]
        return next(s["state"] for s in account["stream_detail"] if s["name"] == stream)

    def counts(self, subjects, stream="HOLODECK"):
        """How many messages the stream has on each subject that matches."""

        async def ask():
            async with await nats.connect(self.url) as client:
                return await client.jetstream().stream_info(stream, subjects_filter=subjects)

        return asyncio.run(ask()).state.subjects

    def leader(self, stream="HOLODECK"):
        """The running server that leads the stream."""
        running = [server for server in self.servers if server.process.poll() is None]
        accounts = running[0].monitor("jsz?streams=true")["account_details"]
        found = next(s for a in accounts for s in a["stream_detail"] if s["name"] == stream)
        return next(s for s in running if s.folder.name == found["cluster"]["leader"])

    def __enter__(self):
        with ExitStack() as started:
            started.push(self)
            for server in self.servers:
                server.launch()
            for server in self.servers:
                server.wait_until_healthy()
            started.pop_all()
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.kill()
