"""Real PostgreSQL servers and poolers on free loopback ports, which a test can kill and restart.

The fixture `database` is the URL of an empty database on a server that the tests share. A test
that harms the server starts its own:

with Postgres() as server, PgBouncer(server) as pooler:
    Runtime(agent, store=pooler.url)
    server.kill()
    server.start()
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.ports import free_port
from tests.support.programs import is_alive, program

USER, PASSWORD = "tester", "dummy-pg-password"
PATIENCE = 60
WITH_PGVECTOR = "/opt/postgresql/bin"
"""Where `.ci/run` installs it. Without that, any PostgreSQL on the path will do."""
_ACCOUNT = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
"""Neither program runs as root."""
_names = (f"test_{number}" for number in itertools.count())


@pytest.fixture(scope="session")
def shared_postgres():
    with Postgres("fsync = off") as server:
        yield server


@pytest.fixture(scope="session")
def shared_pgbouncer(shared_postgres):
    with PgBouncer(shared_postgres) as pooler:
        yield pooler


@pytest.fixture
def database(shared_postgres):
    return shared_postgres.new_database()


@pytest.fixture
def vector_database(shared_postgres, database):
    """As `database`, where `CREATE EXTENSION vector` is possible and has not been run."""
    if not shared_postgres.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pgvector is not installed")
    return database


class _Server:
    """A program with a port and a folder of its own, which its account can reach."""

    def __init__(self):
        self.port, self.process = free_port(), None
        self.url = self.url_of("postgres")

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="holodeck-postgres-"))
        with ExitStack() as undo:
            undo.push(self)
            if _ACCOUNT:
                shutil.chown(self.folder, _ACCOUNT["user"])
            self._prepare()
            self.start()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        self.stop(self.QUIT)
        shutil.rmtree(self.folder)

    def url_of(self, database):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_schema(self):
        """The URL of an empty store, which is quicker to make than a database."""
        return f"{self.url}?schema={next(_names)}"

    def start(self):
        """Start it, with the data that it had."""
        with (self.folder / "log").open("a") as log:
            self.process = self._spawn(self._command(), stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            if self._is_ready():
                return
            time.sleep(0.02)
        raise AssertionError(f"It did not start:\n{self.log()}")

    def stop(self, how=signal.SIGINT):
        """By default as an operator would: PostgreSQL says goodbye to its clients."""
        if self.process:
            self.process.send_signal(how)
            self.process.wait()

    def kill(self):
        """End all its processes at once, without a word to anyone."""
        self.process.send_signal(signal.SIGSTOP)
        workers = psutil.Process(self.process.pid).children()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        self.stop(signal.SIGKILL)
        while any(map(is_alive, workers)):
            time.sleep(0.01)

    def log(self):
        return (self.folder / "log").read_text()

    def _spawn(self, command, **streams):
        return subprocess.Popen(command, cwd=self.folder, env={}, **_ACCOUNT, **streams)


class Postgres(_Server):
    """`config` is added to `postgresql.conf`."""

    QUIT = signal.SIGQUIT

    def __init__(self, config=""):
        super().__init__()
        found = shutil.which("postgres", path=WITH_PGVECTOR) or program("postgres")
        self.programs = Path(found).resolve().parent
        self._config = config

    def new_database(self, options=""):
        self.sql(f"CREATE DATABASE {(name := next(_names))} {options}")
        return self.url_of(name)

    def sql(self, statements, url=None):
        """What psql prints for them, bare."""
        return self.client("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", url=url, text=statements)

    def client(self, name, *arguments, url=None, text=""):
        """Run psql, pg_dump or the like on a database, and give its output."""
        command = [self.programs / name, *arguments, "--dbname", url or self.url]
        done = subprocess.run(command, input=text, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _prepare(self):
        (self.folder / "password").write_text(PASSWORD)
        options = ["--no-sync", "--auth=scram-sha-256", "--pwfile=password", f"--username={USER}"]
        command = [self.programs / "initdb", *options, "--encoding=UTF8", "--locale=C", "data"]
        assert self._spawn(command, stdout=subprocess.DEVNULL).wait() == 0
        with (self.folder / "data/postgresql.conf").open("a") as file:
            file.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\ndynamic_shared_memory_type = mmap\n"
                f"{self._config}\n"
            )

    def _command(self):
        return [self.programs / "postgres", "-D", "data"]

    def _is_ready(self):
        with suppress(OSError):
            pid, *_, status = (self.folder / "data/postmaster.pid").read_text().split() or "--"
            return (pid, status) == (str(self.process.pid), "ready")
        return False


class PgBouncer(_Server):
    """In transaction mode, in front of all the server's databases."""

    QUIT = signal.SIGKILL
    """Version 1.18 has no handler for SIGQUIT, which a shell's background jobs ignore."""

    def __init__(self, server):
        super().__init__()
        self._program = program("pgbouncer")
        self._server = server

    def _prepare(self):
        (self.folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )

    def _command(self):
        return [self._program, "pgbouncer.ini"]

    def _is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False
