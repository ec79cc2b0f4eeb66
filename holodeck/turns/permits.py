"""Denies the calls that a run's caller may not make, before anybody is asked to approve them."""

from msgspec.structs import replace

from holodeck.journal.gate import Terms
from holodeck.messages.callers import is_visitor
from holodeck.messages.values import ToolCall
from holodeck.seam import Interceptor
from holodeck.tools.tool import withheld
from holodeck.turns.turn import Turn

_NOT_FOR_VISITORS = "Denied: {} needs a person's approval, which a visitor cannot give."


class Permits(Interceptor):
    def before_call(self, turn: Turn, call: ToolCall, terms: Terms) -> Terms:
        entry = turn.member.models.entry_of(call.name)
        if entry and not entry.is_for(turn.log.run.request.roles):
            return replace(terms, denial=withheld(call.name))
        is_built_in = not entry and turn.attempt and turn.attempt.model.provider == "anthropic"
        if is_built_in and terms.needs == "approval" and is_visitor(turn.key.owner):
            return replace(terms, denial=_NOT_FOR_VISITORS.format(call.name))
        return terms
