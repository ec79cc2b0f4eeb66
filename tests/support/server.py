"""Serves an agent on a free loopback port, and waits until it is ready.

with ServeProcess(path, "--protocol", "rest") as server:   # a real `holodeck serve`
    httpx.get(f"{server.url}/health")
    server.kill()
    server.start()                                          # on the same port

with serve_in_thread(path, max_sessions=1) as server:      # uvicorn here, which starts sooner
    httpx.get(f"{server.url}/health")
"""

import asyncio
import os
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import uvicorn

from holodeck import Runtime
from tests.support.ports import free_port
from tests.support.programs import HOLODECK
from tests.support.waiting import PATIENCE, block_until


class ServeProcess:
    """`env` is added to the environment. `output` is all that the server has written."""

    def __init__(self, agent, *arguments, env=None, port=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [HOLODECK, "serve", str(agent), "--port", str(self.port)]
        self._command += map(str, arguments)
        self._env = env or {}
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "output")
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process:
            try:
                self.stop()
            finally:
                self.kill()
        self.output  # noqa: B018  # It stays readable once the file is gone.
        self._folder.cleanup()

    @property
    def output(self):
        with suppress(FileNotFoundError):
            self._output = self._log.read_text()
        return self._output

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env=os.environ | self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        with httpx.Client(base_url=self.url, timeout=PATIENCE) as client:
            block_until(lambda: self._is_ready(client))
        return self

    def stop(self, number=signal.SIGTERM):
        """Send the signal, and give the exit code."""
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def _is_ready(self, client):
        assert self.process.poll() is None, f"The server exited:\n{self.output}"
        with suppress(httpx.TransportError):
            return client.get("/ready").status_code == 200
        return False


@contextmanager
def serve_in_thread(agent, *, app=None, **options):
    """Gives `url`, `runtime` and `stop`. `app` makes the app; the runtime takes `options`."""
    from transports.http import create_app
    from transports.http.server.connection import Connection

    started = Future()

    async def serve(listener):
        async with Runtime(agent, **options) as runtime:
            served = app(runtime) if app else create_app(runtime, private=True)
            config = uvicorn.Config(
                served,
                http=Connection,
                interface="asgi3",
                lifespan="off",
                log_config=None,
                access_log=False,
            )
            config.timeout_graceful_shutdown = 2
            server = uvicorn.Server(config)
            started.set_result((runtime, server))
            await server.serve([listener])

    def run(listener):
        try:
            asyncio.run(serve(listener))
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=run, args=[listener], daemon=True)
        thread.start()
        runtime, server = started.result(PATIENCE)

        def stop():
            server.should_exit = True
            thread.join(PATIENCE)

        try:
            block_until(lambda: server.started)
            yield SimpleNamespace(url=url, runtime=runtime, stop=stop)
        finally:
            stop()
