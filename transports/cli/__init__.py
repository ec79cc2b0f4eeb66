"""The `holodeck` command. Each command is one module, which is imported only when it runs."""

import io
import os
import sys

from cyclopts import App, CycloptsError, Parameter

from transports.cli import collector
from transports.cli.terminal.safe_text import safe, without_logins

_COMMANDS = {
    "init": "Write a working agent.",
    "check": "Validate an agent file and what it refers to.",
    "chat": "Talk to an agent in the terminal.",
    "serve": "Serve agents over HTTP, or to an MCP client.",
    "run": "Run an agent once for each row of a table, or each file.",
    "deploy": "Build a container image of an agent.",
    "test": "Run an agent's test cases.",
    "search": "Show what an agent's retrieval tools find for a query.",
    "index": "Bring the retrieval indexes up to date.",
    "sessions": "Find, show and delete stored conversations, and sum their spend.",
    "memory": "Show and delete what the agent remembers of an owner.",
    "approvals": "List and answer the calls that wait for an approver.",
    "notifications": "List and resend the notifications that have not arrived.",
    "login": "Sign in to a remote MCP server.",
    "schema": "Print the agent file's JSON Schema, for editors.",
}


def _version() -> str:
    from importlib.metadata import version

    return f"holodeck {version('holodeck-runtime')}"


def _app() -> App:
    app = App(
        name="holodeck",
        help="Chat with, serve and test an AI agent that one YAML file describes.",
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_int_as_exit_code_else_zero",
    )
    for place, (name, summary) in enumerate(_COMMANDS.items()):
        # `-h` is serve's host.
        options = {"help_flags": ["--help"]} if name == "serve" else {}
        app.command(
            f"transports.cli.commands.{name}:{name}", name, help=summary, sort_key=place, **options
        )
    return app


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and give its exit code."""
    command = (arguments or sys.argv[1:])[:1]
    if command == ["serve"]:
        collector.starting()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model may say anything, and not every terminal's encoding can hold it.
        sys.stdout.reconfigure(errors="replace")
    try:
        code: int = _app()(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        print(f"Error: {safe(without_logins(str(error)))}", file=sys.stderr)
        return 2 if command == ["test"] else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # As after `| head`. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    return code
