"""The processes of a run: starts them, kills them, and sees what they leave behind."""

import re
import time
from contextlib import ExitStack, suppress

import httpx
import psutil

from holodeck.store.sqlite import SqliteStore
from tests.support.nats import Nats
from tests.support.postgres import Postgres
from tests.support.server import ServeProcess

_AWAY = re.compile(r"NATS at|PostgreSQL at \S+ is out of reach")
_SETTLING = 30
"""For how many seconds a process or a turn may linger before it counts as left running."""


class Fleet:
    """One server on SQLite, or three on a `cluster` of `nats` or `postgres`. Its methods block."""

    def __init__(self, agent, model_url, records, *, max_sessions, cluster):
        self._folder = folder = agent.parent
        self._records = records
        self._nats = Nats(folder, servers=3) if cluster == "nats" else None
        self._postgres = Postgres() if cluster == "postgres" else None
        self._store = folder / "sessions.db"
        if cluster:
            self._store = f"{self._nats.url}?replicas=3" if self._nats else self._postgres.url
        self._descendants = set()
        self._stack = ExitStack()
        environment = {
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "OPENAI_API_KEY": "sk-dummy-0123456789",
            "OPENAI_BASE_URL": f"{model_url}/v1",
            "ANTHROPIC_API_KEY": "sk-dummy-0123456789",
            "ANTHROPIC_BASE_URL": model_url,
        }
        arguments = ("--store", self._store, "--max-sessions", max_sessions, "--quiet")
        self.nodes = [
            ServeProcess(agent, *arguments, env=environment) for _ in range(3 if cluster else 1)
        ]

    def start(self):
        for part in filter(None, [self._nats, self._postgres, *self.nodes]):
            self._stack.enter_context(part)

    def close(self):
        self._stack.close()
        for process in self._survivors():
            process.kill()
        for number, node in enumerate(self.nodes):
            if node.process:
                (self._folder / f"server-{number}.log").write_text(node.output)

    def kill_server(self, dice):
        node = dice.choice(self.nodes)
        self._children(node)
        node.kill()
        # A server exits if its store stays away while it starts. A service manager tries again.
        # Kills of the store can follow each other, and so keep it away for long.
        for attempts_left in reversed(range(30)):
            try:
                node.start()
                break
            except AssertionError:
                if not (attempts_left and _AWAY.search(node.output.strip().rpartition("\n")[2])):
                    raise
                self._records.struck["start refused for want of the store"] += 1
                time.sleep(3)
        return True

    def kill_subprocess(self, dice):
        children = [child for node in self.nodes for child in self._children(node)]
        dice.shuffle(children)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                if "stream-json" in child.cmdline():
                    child.kill()
                    return True
        return False

    def kill_store_server(self, dice):
        server = self._postgres or dice.choice([self._nats.leader(), *self._nats.servers])
        server.kill()
        time.sleep(dice.uniform(1, 10))
        server.start()
        return True

    def stop_servers(self):
        """Stop them as an operator would, once the clients are done, and note what remains."""
        left = self._records.left_running
        left += _lasting(lambda: [f"turns on {node.url}" for node in self.nodes if _is_busy(node)])
        for node in self.nodes:
            self._children(node)
            if code := node.stop():
                self._records.surprises.append(f"{node.url} exited with {code}")
            self._records.surprises += [
                f"{node.url} logged {line}"
                for line in node.output.splitlines()
                if line.startswith(("Error", "Traceback")) and not _AWAY.search(line)
            ]
        left += map(str, _lasting(self._survivors))
        left += map(str, _lasting(lambda: list(self._folder.glob("holodeck-claude-*"))))

    async def open_store(self):
        if self._postgres:
            from holodeck.store.postgres import PostgresStore

            return await PostgresStore.open(self._store, {})
        if not self._nats:
            return await SqliteStore.open(self._store)
        from holodeck.store.nats import NatsStore

        return await NatsStore.open(self._store, {})

    def _children(self, node):
        children = []
        if (server := node.process).poll() is None:
            with suppress(psutil.NoSuchProcess):  # Another thread may be killing it.
                children = psutil.Process(server.pid).children(recursive=True)
        self._descendants.update(children)
        return children

    def _survivors(self):
        return [process for process in self._descendants if _is_alive(process)]


def _is_busy(node):
    stats = httpx.get(f"{node.url}/stats", timeout=_SETTLING).json()
    return stats["busy"] or stats["waiting"]


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _lasting(find):
    deadline = time.monotonic() + _SETTLING
    while (found := find()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found
