"""The arguments and flags that several commands take, so that each reads the same everywhere."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

DEFAULT_AGENT = Path("agent.yaml")

AgentPath = Annotated[Path, Parameter(help="The agent file, or its folder.")]
Store = Annotated[
    str | None,
    Parameter(
        name="--store",
        help="Where conversations are kept: a path, `memory`, or a `postgresql://` or `nats://` "
        "URL. By default HOLODECK_STORE, or else `.holodeck/sessions.db` beside the agent file.",
    ),
]
Owner = Annotated[str, Parameter(name="--owner", help="Whose conversations these are.")]
Roles = Annotated[
    tuple[str, ...],
    Parameter(
        name="--role",
        help="A role of yours, beside those in HOLODECK_ROLES. Repeat the flag for more.",
        show_default=False,
    ),
]
Debug = Annotated[bool, Parameter(name="--debug", help="Show tracebacks and debug logs.")]
Verbose = Annotated[bool, Parameter(name=["--verbose", "-v"], help="Show more detail.")]
Quiet = Annotated[bool, Parameter(name=["--quiet", "-q"], help="Show only results and errors.")]
ForceIngest = Annotated[
    bool, Parameter(name=["--force-ingest", "-f"], help="Rebuild the retrieval indexes.")
]
RetrievalTool = Annotated[
    str | None, Parameter(name="--tool", help="One retrieval tool's name, in place of all.")
]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]
Observability = Annotated[
    bool, Parameter(name=["--observability", "-o"], help="Turn OpenTelemetry on.")
]
