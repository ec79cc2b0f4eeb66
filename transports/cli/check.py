"""`holodeck check`: validates an agent file and what it refers to, without the network."""

from rich.text import Text

from holodeck.checks import check_agent
from transports.cli import flags
from transports.cli.console import write
from transports.cli.loading import load
from transports.cli.reporting import reporting, show_warning
from transports.cli.safe_text import safe
from transports.cli.wording import count


def check(agent: flags.AgentPath = flags.DEFAULT_AGENT, *, debug: flags.Debug = False) -> None:
    with reporting(debug=debug, failure=1):
        loaded = load(agent)
        for warning in check_agent(loaded):
            show_warning(warning)
        summary = (
            f"{agent} is valid: {loaded.name} on {loaded.model.name} ({loaded.model.provider}), "
            f"with {count(len(loaded.tools), 'tool')} "
            f"and {count(len(loaded.test_cases), 'test case')}."
        )
        write([Text(safe(summary))])
