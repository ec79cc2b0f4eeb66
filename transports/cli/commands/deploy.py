"""`holodeck deploy build`: makes a container image of an agent."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from rich.text import Text

from holodeck import load_agent
from holodeck.deploy import (
    BuildContext,
    Builder,
    build_command,
    find_builder,
    run_build,
    write_context,
)
from transports.cli.commands import flags
from transports.cli.terminal.console import write
from transports.cli.terminal.reporting import hide_secrets_of, reporting, show_warning
from transports.cli.terminal.safe_text import safe
from transports.cli.terminal.wording import count

_MOST_NAMED = 10

deploy = App(name="deploy")


@deploy.command
def build(
    agent: flags.AgentPath = flags.DEFAULT_AGENT,
    *,
    tag: Annotated[
        str | None,
        Parameter(name=["--tag", "-t"], help="The image's name. By default, the agent's."),
    ] = None,
    base: Annotated[
        str | None, Parameter(help="The image to start from. By default, this Python's slim one.")
    ] = None,
    extra: Annotated[
        tuple[str, ...],
        Parameter(help="One more of the runtime's extras. Repeat it for more.", show_default=False),
    ] = (),
    output: Annotated[
        Path | None, Parameter(help="The build context's folder. By default, `.holodeck/deploy`.")
    ] = None,
    builder: Annotated[Builder | None, Parameter(help="By default, the first that works.")] = None,
    dry_run: Annotated[bool, Parameter(help="Write the build context, and build nothing.")] = False,
    debug: flags.Debug = False,
) -> None:
    """Build an image, with a Compose file and a Kubernetes manifest for it."""
    with reporting(debug=debug):
        # Unlike other commands, this exports no `.env`: the builder has no use for its secrets.
        hide_secrets_of(loaded := load_agent(agent))
        context = write_context(loaded, agent, folder=output, tag=tag, base=base, extras=extra)
        for warning in context.warnings:
            show_warning(warning)
        _describe(context)
        if dry_run:
            _advise("To build it:", build_command(builder or "docker", context))
            return
        run_build(builder or find_builder(), context)
        compose = ["docker", "compose", "--project-directory", str(context.folder), "up"]
        _advise(f"Built {context.tag}. To run two replicas with PostgreSQL:", compose)


def _describe(context: BuildContext) -> None:
    rows = {
        "Agent": count(context.files, "file"),
        "Extras": ", ".join(context.extras),
        "Programs": ", ".join(context.programs),
        "Beside": "Dockerfile, compose.yaml, kubernetes.yaml",
    }
    if names := context.git_ignored:
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        rows["Left out"] = f"{', '.join(names[:_MOST_NAMED])}{more}, which git ignores"
    lines = (Text.assemble((f"  {name:10}", "dim"), safe(text)) for name, text in rows.items())
    write([Text(safe(f"Wrote {context.folder}")), *lines])


def _advise(purpose: str, command: list[str]) -> None:
    write([Text(safe(purpose)), Text(safe(f"  {shlex.join(command)}"), "cyan")])
