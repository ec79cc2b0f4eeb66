"""What the tools that run in a turn are told of it."""

import uuid
from copy import deepcopy

from holodeck.config.schema import AgentTool, Model
from holodeck.journal.conversation import Conversation
from holodeck.messages.callers import ToolContext
from holodeck.messages.keys import Key
from holodeck.messages.values import TokenUsage
from holodeck.sessions.live_turn import LiveTurn
from holodeck.sessions.shared_state import SharedState
from holodeck.sessions.teamwork import Teamwork
from holodeck.spend.meter import Meter
from holodeck.store.facts import Memory
from holodeck.tools.output import Output


class CallScope:
    """The `TurnScope` of a journalled turn. All but the token follows from the journal."""

    def __init__(
        self,
        key: Key,
        conversation: Conversation,
        turn: LiveTurn,
        meter: Meter,
        team: Teamwork,
        memory: Memory,
    ) -> None:
        self.memory = memory
        self.token = turn.token
        self._key = key
        self._conversation = conversation
        self._turn_id = turn.id
        self._meter = meter
        self.report = turn.report
        self._team = team
        self.state = SharedState(lambda: conversation.state_at(turn.id))

    @property
    def first_turn_id(self) -> str:
        return self._conversation.root_of(self._turn_id)

    def context(self, call_id: str) -> ToolContext:
        waited = self._conversation.suspended.get(call_id)
        asked = self._conversation.turns[waited.turn_id if waited else self._turn_id].accepted
        # A turn's id is ours and unique everywhere, and a call's is unique in its turn.
        key = uuid.uuid5(uuid.NAMESPACE_URL, f"holodeck:{asked.turn_id}/{call_id}")
        who = self._key.owner, asked.roles, deepcopy(asked.claims)
        session_id = asked.origin.session_id if asked.origin else self._key.id
        return ToolContext(*who, session_id, asked.turn_id, call_id, str(key), self.state.live)

    async def spend(self, model: Model, usage: TokenUsage) -> None:
        await self._meter.add(model, usage)

    async def call_agent(self, tool: AgentTool, call_id: str, message: str) -> str | Output:
        return await self._team.call(tool, self.context(call_id), message)
