"""`holodeck login`: signs in to a remote MCP server with OAuth."""

import asyncio
import threading
import webbrowser
from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from holodeck.hosting import log_in, log_out
from transports.cli.commands import flags
from transports.cli.loading import load
from transports.cli.terminal.console import write
from transports.cli.terminal.reporting import reporting
from transports.cli.terminal.safe_text import safe
from transports.cli.terminal.wording import count


def login(
    tool: Annotated[str, Parameter(help="The name of an MCP tool that has a `url`.")],
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    *,
    no_browser: Annotated[bool, Parameter(help="Only print the address to open.")] = False,
    logout: Annotated[bool, Parameter(help="Delete the stored login instead.")] = False,
    debug: flags.Debug = False,
) -> None:
    def visit(address: str) -> None:
        write([Text("To sign in, open this address:"), Text(safe(address))])
        if not no_browser:
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with reporting(debug=debug):
        loaded = load(agent)
        if logout:
            had_one = asyncio.run(log_out(loaded, tool))
            outcome = f"Signed out of {tool}." if had_one else f"Nobody is signed in to {tool}."
        else:
            names = asyncio.run(log_in(loaded, tool, visit))
            outcome = f"Signed in to {tool}, which offers {count(len(names), 'tool')}."
        write([Text(safe(outcome))])
