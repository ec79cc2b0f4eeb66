"""The `hooks` and `lifespan` sections of an agent file."""

from pathlib import Path
from typing import Annotated

from holodeck.config.keys import Key
from holodeck.config.section import Mistakes, Model, Section, Text, run_together
from holodeck.messages.values import HookPoint


class Hook(Section, frozen=True, kw_only=True):
    """A function or a policy that sees a run's text, and may change or block it."""

    when: Annotated[HookPoint, Key("What it sees.")]
    file: Annotated[Path | None, Key("The Python file.")] = None
    function: Annotated[Text | None, Key("The function in that file.")] = None
    tools: Annotated[
        tuple[Text, ...] | None, Key("The tools whose calls it sees, if not all.", needs_value=True)
    ] = None
    policy: Annotated[Text | None, Key("In place of a function: a rule for a model to apply.")] = (
        None
    )
    model: Annotated[Model | None, Key("The policy's judge, if not the agent's model.")] = None
    reason: Annotated[Text | None, Key("The reply to what the policy blocks.")] = None

    @property
    def name(self) -> str:
        return self.function or "policy"

    def mistakes(self) -> Mistakes:
        if self.policy and (self.file or self.function):
            yield "policy", "give either `policy`, or `file` and `function`."
        elif self.policy and self.when not in ("input", "output"):
            yield "policy", f"judges an input or an output. {self.when} needs a function."
        elif not (self.policy or (self.file and self.function)):
            missing = "function" if self.file else "file"
            yield missing, "is missing. Give `file` and `function`, or a `policy`."
        for key in ("model", "reason"):
            if getattr(self, key) and not self.policy:
                yield key, "is only for a `policy`."
        if self.tools is not None and self.when not in ("before_tool", "after_tool"):
            yield "tools", "is only for before_tool and after_tool."
        elif self.tools == ():
            yield "tools", "is empty. Name a tool, or remove the key to see every call."
        yield from run_together("tools", self.tools, ",; ")


class Lifespan(Section, frozen=True, kw_only=True):
    """An async context manager, whose value tools and hooks get as `context.resources`."""

    file: Annotated[Path, Key("The Python file.")]
    function: Annotated[Text, Key("The function in that file. It takes no argument.")]
