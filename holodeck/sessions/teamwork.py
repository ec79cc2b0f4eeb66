"""An attempt's calls to other agents: delegations, which are child sessions, and handoffs."""

import asyncio
import uuid
from functools import partial

from holodeck.config.tools import AgentTool
from holodeck.journal import team
from holodeck.journal.conversation import Conversation
from holodeck.messages.callers import Caller, ToolContext
from holodeck.messages.commands import Origin, Send
from holodeck.messages.errors import BackendSessionError
from holodeck.messages.events import ToolFinished, ToolStarted, ToolSuspended, Update
from holodeck.messages.keys import Key, child_key
from holodeck.messages.values import Child, Message, ToolResult
from holodeck.messages.views import Reply
from holodeck.sessions.attempt import Attempt
from holodeck.sessions.child_turn import ChildTurn, usage_of
from holodeck.sessions.services import Services
from holodeck.tools.tool import Output, ToolError

CANCEL_DEADLINE = 2.0


class Teamwork:
    """It runs in the tasks of the attempt's calls. Each fact goes through the actor."""

    def __init__(
        self, key: Key, conversation: Conversation, attempt: Attempt, services: Services
    ) -> None:
        self._key = key
        self._conversation = conversation
        self._attempt = attempt
        self._log = attempt.turn.log
        self._services = services
        self.children: dict[str, ChildTurn] = {}
        """Those under way, by the id of their call."""

    async def call(self, tool: AgentTool, context: ToolContext, message: str) -> str | Output:
        if tool.handoff:
            return await self._hand_off(tool, context.call_id)
        return await self._delegate(tool, context, message)

    async def cancel(self) -> None:
        """End the children's turns, and count what they had used."""
        if not (tasks := [asyncio.create_task(c.cancel()) for c in self.children.values()]):
            return
        done, late = await asyncio.wait(tasks, timeout=CANCEL_DEADLINE)
        for task in late:
            task.cancel()
        for task in done:
            self._attempt.meter.include(task.result())

    async def _hand_off(self, tool: AgentTool, call_id: str) -> str:
        if team.handoffs(self._log) >= team.MAX_HANDOFFS:
            reason = f"The conversation was handed on {team.MAX_HANDOFFS} times in one turn."
            await self._attempt.record(ToolResult(call_id, reason, is_error=True))
            await self._attempt.abort(BackendSessionError(reason, retriable=False))
        self._attempt.handoffs[call_id] = tool.agent
        self._attempt.let_off()
        return ""

    async def _delegate(self, tool: AgentTool, context: ToolContext, message: str) -> str | Output:
        call_id = context.call_id
        if tool.remember and not await self._is_next_in_line(call_id):
            await self._attempt.park(call_id, Child(tool.agent), None, ())
            return ""
        if len(self.children) >= team.MAX_FAN_OUT:
            raise ToolError(f"At most {team.MAX_FAN_OUT} agents work at once. Ask this one later.")
        send = self._request(tool, context, message)
        child = self.children[call_id] = ChildTurn(self._services.host(), send, tool.agent)
        self._attempt.waits_for_child()
        raised = {answer.call_id for answer in send.answers}
        try:
            reply = await child.follow(partial(self._relay, call_id, tool.agent, raised))
        except ToolError:
            del self.children[call_id]
            raise
        del self.children[call_id]  # One whose call was cancelled stays, for `cancel` to find.
        return await self._conclude(call_id, tool, child, reply, raised)

    async def _is_next_in_line(self, call_id: str) -> bool:
        """Wait for the earlier calls to the same child. Says no if one waits for a person."""
        calls = self._log.calls
        for earlier in [*calls][: [*calls].index(call_id)]:
            if calls[earlier].name == calls[call_id].name and not calls[earlier].agent:
                while calls[earlier].status == "running":
                    await self._attempt.a_call_settled()
                if calls[earlier].status == "pending":
                    return False
        return True

    def _request(self, tool: AgentTool, context: ToolContext, message: str) -> Send:
        log, turn = self._log, self._attempt.turn
        above = log.accepted.origin
        if (depth := above.depth + 1 if above else 1) > team.MAX_DEPTH:
            raise ToolError(f"A task can be passed down at most {team.MAX_DEPTH} times.")
        answers = team.answers_for(self._conversation, log, context.call_id)
        # A call that is parked and goes on has a turn of the child for each turn of its own.
        step = f"{log.id}/answers" if answers else "message"
        return Send(
            child_key(
                self._key, tool.agent, tool.name if tool.remember else context.idempotency_key
            ),
            uuid.uuid5(uuid.UUID(context.idempotency_key), step).hex,
            None if answers else Message("user", message),
            answers,
            attended=log.accepted.attended,
            traceparent=turn.span.traceparent(context.call_id) if turn.span else None,
            caller=Caller(context.owner, context.roles, context.claims, turn.token),
            origin=Origin(
                tool.agent,
                context.session_id,
                log.id,
                above.top_turn_id if above else log.id,
                depth,
                self._attempt.meter.of_team,
                tool.remember,
            ),
            state=self._conversation.state_at(log.id),
            user=log.accepted.user,
        )

    async def _relay(self, call_id: str, agent: str, raised: set[str], event: Update) -> None:
        """A request that has come up is a call of this turn, and is shown only as that."""
        if isinstance(event, ToolFinished) and event.call_id in raised:
            outcome = event.result, event.is_error, event.outcome_unknown
            await self._attempt.record(ToolResult(team.raised_id(call_id, event.call_id), *outcome))
        elif not (
            isinstance(event, ToolSuspended)
            or (isinstance(event, ToolStarted) and event.call_id in raised)
        ):
            self._attempt.turn.relay(call_id, agent, event)

    async def _conclude(
        self, call_id: str, tool: AgentTool, child: ChildTurn, reply: Reply, raised: set[str]
    ) -> str | Output:
        raised |= {request.call_id for request in reply.pending}
        calls = [call for call in reply.tool_calls if call.id not in raised]
        done = team.child_so_far(self._conversation, self._log, call_id, tool.agent, calls)
        # One approval is one run: a request that has come up before does not come up again.
        fresh = all(
            team.raised_id(call_id, request.call_id) not in self._conversation.suspended
            for request in reply.pending
        )
        if reply.status == "suspended" and fresh:
            await self._attempt.park(call_id, done, usage_of(reply), reply.pending)
            return ""
        self._attempt.children[call_id] = done, usage_of(reply)
        return Output(child.answer(reply), sources=reply.sources)
