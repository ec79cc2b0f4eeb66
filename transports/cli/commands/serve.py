"""`holodeck serve`: checks the agents, shows where they are served, and logs to standard error."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
import webbrowser
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO, Literal
from urllib.parse import quote

import msgspec
from cyclopts import Parameter, validators
from rich.text import Text

from holodeck import Agent, ConfigError, Runtime
from holodeck.checks import check_agent
from holodeck.config import require_credentials
from holodeck.hosting import Edits, default_store, is_shared, named_store
from transports.cli import collector
from transports.cli.commands import flags
from transports.cli.loading import Loader
from transports.cli.reloading import Reloader
from transports.cli.terminal.asides import prints_masked
from transports.cli.terminal.console import err, out
from transports.cli.terminal.progress import progress_display
from transports.cli.terminal.reporting import reporting, show_warning
from transports.cli.terminal.safe_text import safe
from transports.cli.terminal.wording import runs_on
from transports.http import create_app, request_log
from transports.http.app import by_name
from transports.http.auth.access import is_loopback
from transports.http.auth.identity import KEYS_VARIABLE, api_keys, sign_in_settings
from transports.http.auth.jwt_settings import ISSUER_VARIABLE, jwt_settings
from transports.http.server import serving
from transports.http.server.worker import this_worker
from transports.http.server.workers import Workers
from transports.http.streams import AsgiApp, Message, Receive, Send

_RELOAD_PATIENCE = 10.0


def serve(
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    *more: Annotated[Path, Parameter(help="More agents, which share the first one's store.")],
    port: Annotated[
        int,
        Parameter(
            name=["--port", "-p"],
            help="The port. 0 takes any that is free.",
            validator=validators.Number(gte=0, lte=65535),
        ),
    ] = 8000,
    host: Annotated[str, Parameter(name=["--host", "-h"], help="The address.")] = "127.0.0.1",
    protocol: Annotated[
        Literal["ag-ui", "rest"] | None, Parameter(help="Serve this one alone, and not all.")
    ] = None,
    stdio: Annotated[
        bool, Parameter(help="Speak MCP on standard input and output, and open no port.")
    ] = False,
    cors_origins: Annotated[
        str, Parameter(help="The origins of the web pages that may call, separated by commas.")
    ] = "",
    open_browser: Annotated[bool, Parameter(name="--open", help="Open the browser.")] = False,
    reload: Annotated[
        bool, Parameter(help="Take up edits to the agent's files and documents as they are saved.")
    ] = False,
    no_auth: Annotated[
        bool, Parameter(help="Allow a host other than loopback without API keys or JWTs.")
    ] = False,
    idle_timeout: Annotated[
        float,
        Parameter(
            help="Seconds until an idle session is put to sleep.",
            validator=validators.Number(gt=0),
        ),
    ] = 1800,
    max_sessions: Annotated[
        int | None,
        Parameter(help="How many sessions may be awake.", validator=validators.Number(gte=1)),
    ] = None,
    store: flags.Store = None,
    workers: Annotated[
        int,
        Parameter(
            help="How many processes serve the port. Several need a PostgreSQL or NATS store.",
            validator=validators.Number(gte=1, lte=256),
        ),
    ] = 1,
    verbose: flags.Verbose = False,
    quiet: flags.Quiet = False,
    observability: flags.Observability = False,
    force_ingest: flags.ForceIngest = False,
    debug: Annotated[
        bool, Parameter(help="Log whole requests and responses, and show tracebacks.")
    ] = False,
) -> int:
    with (
        reporting(debug=debug, quiet=quiet),
        prints_masked(),
        progress_display(quiet=quiet) as on_progress,
    ):
        if stdio and (protocol or open_browser):
            raise ConfigError(
                "--stdio opens no port, so it goes with neither --protocol nor --open."
            )
        if reload and workers > 1:
            raise ConfigError("--reload is for one process. Leave out --workers.")
        pipes = _take_standard_streams() if stdio else None
        worker = this_worker()
        parent = Workers(workers) if workers > 1 and not worker else None
        edits = Edits() if reload else None
        loader = Loader([agent, *more], observability=observability, publishes=True)
        loaded = loader.agents
        first = loaded[0]
        if not (verbose or quiet):
            verbose, quiet = first.execution.verbose, first.execution.quiet
        _check(loaded, host, no_auth=no_auth or stdio, quiet=quiet or bool(worker))

        def announce(listener: socket.socket) -> None:
            url = _url(host, listener.getsockname()[1])
            if not quiet:
                out.print(*_display(loaded, url, protocol), sep="\n", soft_wrap=True)
            if open_browser:
                page = f"{url}/docs" if protocol == "ag-ui" else f"{url}/"
                threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()

        if parent:
            _check_workers(loaded, store, stdio=stdio)
            with serving.bind(host, port) as listener:
                return parent.run(listener, lambda: announce(listener))
        if worker:
            loaded = worker.with_own_metrics_port(loaded)
            first, force_ingest = loaded[0], force_ingest and worker.is_first
        _start_log(verbose=verbose, quiet=quiet, debug=debug)
        runtimes = [
            Runtime(
                each,
                store=default_store(first) if store is None and each is not first else store,
                max_sessions=max_sessions,
                idle_timeout=idle_timeout,
                force_ingest=force_ingest,
                on_progress=on_progress,
            )
            for each in loaded
        ]
        reloader = None
        if edits:
            edits.include(*loaded)
            reloader = Reloader(edits, loader, runtimes, partial(_tell, quiet=quiet), on_progress)

        def on_started() -> None:
            collector.started()
            if reloader:
                reloader.watch()

        if pipes:
            from transports.mcp.stdio import serve as serve_pipes

            ended_by = asyncio.run(serve_pipes(by_name(runtimes), *pipes, on_started))
            return 130 if ended_by == signal.SIGINT else 0
        origins = cors_origins.replace(",", " ").split()
        app = create_app(
            runtimes,
            protocol=protocol,
            cors_origins=origins,
            no_auth=no_auth,
            debug=debug,
            private=is_loopback(host),
        )
        if reloader:
            app = _after_edits(app, reloader)
        with worker.listener if worker else serving.bind(host, port) as listener:

            def on_state(state: serving.State) -> None:
                line: dict[str, object] = {"timestamp": datetime.now(UTC), "state": state}
                line |= {"worker": worker.number} if worker else {}
                request_log.logger.info("%s", msgspec.json.encode(line).decode())
                if state == "RUNNING":
                    on_started()
                    for runtime in runtimes:
                        runtime.run_schedules()
                    if worker:
                        worker.report_running()
                    else:
                        announce(listener)

            return 130 if serving.run(runtimes, app, listener, on_state) == signal.SIGINT else 0


def _after_edits(app: AsgiApp, reloader: Reloader) -> AsgiApp:
    """Whoever saves a file and sends a message at once expects the message to meet the edit."""

    async def serve_request(scope: Message, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and not scope["path"].endswith("/cancel"):
            await reloader.catch_up(_RELOAD_PATIENCE)
        await app(scope, receive, send)

    return serve_request


def _tell(news: str, *, quiet: bool) -> None:
    if not quiet:
        err.print(Text(safe(news), "dim"), soft_wrap=True)


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """The protocol's own copies. A tool or its child now reads nothing, and prints to the log."""
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return source, sink


def _check(agents: list[Agent], host: str, *, no_auth: bool, quiet: bool) -> None:
    if not (_credentials(agents) or no_auth or is_loopback(host)):
        raise ConfigError(
            f"Anyone who can reach {host} could use this agent. Set {KEYS_VARIABLE}=OWNER:KEY "
            f"or {ISSUER_VARIABLE}, or pass --no-auth if something else guards it."
        )
    for agent in agents:
        warnings = check_agent(agent)
        require_credentials(agent)
        for warning in () if quiet else warnings:
            show_warning(f"{agent.name}: {warning}" if len(agents) > 1 else warning)


def _check_workers(agents: list[Agent], store: str | None, *, stdio: bool) -> None:
    if stdio or os.name != "posix":
        raise ConfigError("--workers needs a port, on Linux or macOS.")
    if not is_shared(named_store(store, agents[0])):
        raise ConfigError(
            "Several workers need a store through which they can reach each other. Set "
            "HOLODECK_STORE or --store to a postgresql:// or nats:// URL."
        )


def _credentials(agents: list[Agent]) -> str:
    """What requests must bring, in words, or nothing on a keyless server."""
    kinds = [("an API key", api_keys), ("a JWT", jwt_settings)]
    taken = [kind for kind, read in kinds if read(sign_in_settings(agents))]
    if any(agent.web.visitors for agent in agents):
        taken.append("a visitor's token")
    return " or ".join(taken)


class _SafeLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(record.getMessage())


def _start_log(*, verbose: bool, quiet: bool, debug: bool) -> None:
    """The request log has a plain handler, since styling a line costs more than a request."""
    handler = logging.StreamHandler(err.file)
    handler.setFormatter(_SafeLine())
    lines = request_log.logger
    lines.addHandler(handler)
    lines.propagate = False
    lines.setLevel(logging.DEBUG if debug else logging.ERROR if quiet else logging.INFO)
    if verbose and not debug:
        logging.getLogger("holodeck").setLevel(logging.INFO)


def _url(host: str, port: int) -> str:
    host = "localhost" if host in ("0.0.0.0", "::") else host  # noqa: S104
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _display(agents: list[Agent], url: str, protocol: str | None) -> list[Text]:
    lines = [line for a in agents for line in _routes(a, url, protocol, is_first=a is agents[0])]
    keyed = f"Requests need {needed}. " if (needed := _credentials(agents)) else ""
    return [*lines, Text(f"{keyed}Ctrl-C stops the server.", "dim")]


def _routes(agent: Agent, url: str, protocol: str | None, *, is_first: bool) -> list[Text]:
    name = quote(agent.name, safe="")
    own = "" if is_first else f"/agent/{name}"
    endpoints = [
        ("Chat", "/" if is_first else f"/?agent={name}", protocol is None),
        ("REST", f"/agent/{name}/chat", protocol != "ag-ui"),
        ("AG-UI", f"{own}/awp", protocol != "rest"),
        ("OpenAI", f"{own}/v1", protocol is None),
        ("MCP", f"{own}/mcp", protocol is None),
        ("Docs", "/docs", is_first),
        ("Health", f"{own}/health", True),
    ]
    model = f" · {runs_on(agent)}"
    return [
        Text.assemble((safe(agent.name), "bold"), (model, "dim"), f" is at {url}{own}"),
        *(Text.assemble((f"  {name:8}", "dim"), url + path) for name, path, on in endpoints if on),
        *(
            Text.assemble(
                ("  Runs    ", "dim"), safe(f"{each.name} at {each.cron}, {each.timezone}")
            )
            for each in agent.schedules
        ),
    ]
