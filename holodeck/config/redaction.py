"""The `redact` section of an agent file."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from holodeck.config.keys import Key
from holodeck.config.section import Mistakes, Section, Text

if TYPE_CHECKING:
    from holodeck.config.schema import Claude
    from holodeck.personal_data.values import Values


class OwnPattern(Section, frozen=True, kw_only=True):
    """A kind of text to redact, beside the built-in ones."""

    name: Annotated[Text, Key("A match becomes this, in square brackets.")]
    pattern: Annotated[Text, Key("A regular expression, best in single quotes.")]

    def mistakes(self) -> Mistakes:
        from holodeck.personal_data.patterns import objection_to

        if not re.fullmatch(r"\w[\w -]{0,39}", self.name):
            yield "name", "must be up to 40 letters, digits, spaces, `_` and `-`."
        if objection := objection_to(self.pattern):
            yield "pattern", objection


Rule = Literal["email", "phone", "card", "iban"] | OwnPattern


def redacting(rules: Sequence[Rule]) -> "Values":
    """What applies the rules. An agent with none never imports it."""
    from holodeck.personal_data.text import redactor_for
    from holodeck.personal_data.values import Values

    kinds = tuple(rule for rule in rules if isinstance(rule, str))
    own = tuple((rule.name, rule.pattern) for rule in rules if isinstance(rule, OwnPattern))
    return Values(redactor_for(kinds, own))


def beyond_redaction(claude: "Claude") -> Mistakes:
    """What these read and write goes between Claude's subprocess and the provider, past us."""
    files = claude.file_system
    for key, is_on in {
        "bash": claude.bash.enabled,
        "file_system": files.read or files.write or files.edit,
        "web_search": claude.web_search,
        "agents": claude.agents,
        "setting_sources": claude.setting_sources,
    }.items():
        if is_on:
            yield (
                "redact",
                f"cannot hold with `claude.{key}`, which works inside Claude's subprocess, where "
                "nothing can be redacted. Remove it, and use a function, MCP or agent tool.",
            )
