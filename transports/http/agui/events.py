"""Translates a turn's events into those of an AG-UI run, which closes whatever it opens."""

from collections.abc import AsyncGenerator

import msgspec
from ag_ui import core
from ag_ui.encoder import EventEncoder

from holodeck import (
    Event,
    HoloDeckError,
    TextChunk,
    ToolFinished,
    ToolStarted,
    ToolSuspended,
    Turn,
    TurnEnded,
)
from transports.http.problems import presentable

_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}
_DELTA = b'data: {"type":"TEXT_MESSAGE_CONTENT","messageId":%b,"delta":'
_encoder = EventEncoder()
_encode = msgspec.json.Encoder().encode


async def run_events(run: core.RunAgentInput, turn: Turn) -> AsyncGenerator[bytes, None]:
    translator = Translator(run, turn.id)
    yield _started(run)
    try:
        async for batch in turn.batches():
            yield b"".join(map(translator.frames, batch))
    except Exception as error:
        yield translator.close_text() + _failed(presentable(error))


async def refusal(run: core.RunAgentInput, error: HoloDeckError) -> AsyncGenerator[bytes, None]:
    yield _started(run) + _failed(error)


class Translator:
    """Messages get the ids that the transcript gives them, so that a later run knows them."""

    def __init__(self, run: core.RunAgentInput, turn_id: str) -> None:
        self._run = run
        self._turn_id = self._message_id = turn_id
        self._replies = 0
        self._delta = b""
        """How a text delta's frame begins, while a text message is open."""
        self._waiting: list[ToolSuspended] = []

    def frames(self, event: Event) -> bytes:
        if type(event) is TextChunk:
            opening = b"" if self._delta else self._open_text()
            return b"%b%b%b}\n\n" % (opening, self._delta, _encode(event.text))
        match event:
            case ToolStarted() | ToolSuspended():
                if isinstance(event, ToolSuspended):
                    self._waiting.append(event)
                return b"" if event.resumed else self.close_text() + self._call(event)
            case ToolFinished():
                return self._result(event)
            case TurnEnded() if event.failure:
                return self.close_text() + _failed(event.failure.exception())
            case TurnEnded():
                return self.close_text() + self._finished(event)
        return b""

    def close_text(self) -> bytes:
        was_open, self._delta = self._delta, b""
        return _frame(core.TextMessageEndEvent(message_id=self._message_id)) if was_open else b""

    def _open_text(self) -> bytes:
        if self._replies:
            self._message_id = f"{self._turn_id}-{self._replies}"
        self._replies += 1
        self._delta = _DELTA % _encode(self._message_id)
        return _frame(core.TextMessageStartEvent(message_id=self._message_id, role="assistant"))

    def _call(self, call: ToolStarted | ToolSuspended) -> bytes:
        self._replies = self._replies or 1
        return _frame(
            core.ToolCallStartEvent(
                tool_call_id=call.call_id,
                tool_call_name=call.name,
                parent_message_id=self._message_id,
            ),
            core.ToolCallArgsEvent(
                tool_call_id=call.call_id, delta=_encode(call.arguments).decode()
            ),
            core.ToolCallEndEvent(tool_call_id=call.call_id),
        )

    def _result(self, result: ToolFinished) -> bytes:
        call_id = result.call_id
        if any(m.role == "tool" and m.tool_call_id == call_id for m in self._run.messages):
            return b""  # The client ran this call itself.
        return _frame(
            core.ToolCallResultEvent(
                message_id=f"{call_id}-result",
                tool_call_id=call_id,
                content=result.result,
                role="tool",
            )
        )

    def _finished(self, ending: TurnEnded) -> bytes:
        outcome: core.RunFinishedOutcome | None = None
        if ending.status == "cancelled":
            outcome = core.RunFinishedCancelledOutcome()
        elif asking := [_interrupt(call) for call in self._waiting if call.needs == "approval"]:
            outcome = core.RunFinishedInterruptOutcome(interrupts=asking)
        elif pending := [call.call_id for call in self._waiting if not call.resumed]:
            outcome = core.RunFinishedSuccessOutcome(pending_tool_call_ids=pending)
        spent = ending.tokens_used
        usage = core.TokenUsage(
            input_tokens=spent.prompt_tokens,
            output_tokens=spent.completion_tokens,
            total_tokens=spent.total_tokens,
        )
        run = self._run
        return _frame(
            core.RunFinishedEvent(
                thread_id=run.thread_id, run_id=run.run_id, outcome=outcome, usage=[usage]
            )
        )


def _interrupt(call: ToolSuspended) -> core.Interrupt:
    return core.Interrupt(
        id=call.call_id,
        reason="tool_call",
        message=f"Allow the call to {call.name}?",
        tool_call_id=call.call_id,
        response_schema=_ANSWER_SCHEMA,
    )


def _started(run: core.RunAgentInput) -> bytes:
    return _frame(core.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id))


def _failed(error: HoloDeckError) -> bytes:
    details = {"retriable": error.retriable}
    event = core.RunErrorEvent(message=str(error), code=error.code, metadata=details)
    return b"event: error\n" + _frame(event)


def _frame(*events: core.BaseEvent) -> bytes:
    return "".join(map(_encoder.encode, events)).encode()
