"""The `workflow` section of an agent file, which stands in place of a model and instructions."""

from pathlib import Path
from typing import Annotated, Any

from holodeck.config.keys import Key
from holodeck.config.section import EMPTY, Mistakes, Model, Price, Section, Text, run_together

_NO_PROVIDER: Any = "workflow"
CODE = Model(provider=_NO_PROVIDER, name="workflow", price=Price(input=0, output=0))
"""A workflow's `model`. Its own code is free, and has no context to fill."""

NOT_IN_A_WORKFLOW = {
    "model": "a workflow's model is its code. Give the model to an agent that it calls.",
    "instructions": "a workflow follows its code. Give these to an agent that it calls.",
    "response_format": "a workflow's result is what its function returns.",
    "redact": "a workflow's steps need real values. Put it in the files of the agents it calls.",
    **dict.fromkeys(("history", "openai", "claude"), "is for a model, and a workflow has none."),
}


class EventRule(Section, frozen=True, kw_only=True):
    """Who may send an event."""

    senders: Annotated[tuple[Text, ...], Key("The roles that may, in place of the owner.")]

    def mistakes(self) -> Mistakes:
        if not self.senders:
            yield "senders", "is empty. Name a role, or remove the event to leave it to the owner."
        yield from run_together("senders", self.senders, ",;")


class Workflow(Section, frozen=True, kw_only=True):
    """Fixed steps in Python."""

    file: Annotated[Path, Key("The Python file.")]
    function: Annotated[Text, Key("The async function in that file.")]
    events: Annotated[dict[str, EventRule], Key("The events that others than the owner send.")] = (
        EMPTY
    )
