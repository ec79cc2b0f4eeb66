"""What `output` hooks make of a model's replies."""

import pytest

from holodeck import HoloDeckError, HookError, ReasoningChunk, TextChunk
from tests.hooks.conftest import hook, hooks_run, sent
from tests.support.model import Call, Hold, Think

GUARD = hook("output", "guard")
THINKS = {"anthropic": {"claude": {"extended_thinking": {"enabled": True}}}}
SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}


async def test_text_is_held_changed_or_blocked_and_survives_nowhere(
    start, provider, model, stored, logged
):
    model.reply(Think("a rude draft"), "So ru", "de of me.", Call("pay", {"amount": 1}))
    model.reply("Still ru", "de.")
    model.reply(Think("a forbidden draft"), "Quite forb", "idden.", Call("pay", {"amount": 2}))
    model.reply("Also forbidden.")
    async with start(GUARD, provider=provider, **THINKS.get(provider, {})) as runtime:
        session = runtime.session()
        events = [event async for event in session.stream("One")]
        assert not any(isinstance(event, ReasoningChunk) for event in events)
        text = "".join(event.text for event in events if isinstance(event, TextChunk))
        assert text == "So polite of me.\n\nStill polite."
        for message in ("Two", "Three"):
            reply = await session.send(message)
            assert (reply.content, reply.finish_reason) == ("Not here.", "refusal")
        assert (await session.send("Four")).content == "You said: Four"
        outcomes = [outcome for _, outcome in await hooks_run(session)]
        assert outcomes == ["changed", "changed", "blocked", "blocked", "passed"]
    assert logged() == ["paid 1"]
    assert "Still polite." in model.requests[-1].texts("assistant")
    for word in ("rude", "forbidden"):
        assert word.encode() not in stored()
        assert word not in sent(model.requests)


async def test_a_cancel_lets_no_held_text_out_and_still_charges_for_it(start, model, stored):
    model.reply("forbidden " * 100, hold := Hold(), "end")
    async with start(GUARD) as runtime:
        turn = await runtime.session().submit("Go")
        await hold.reached
        await turn.cancel()
        reply = await turn.result()
    assert (reply.status, reply.content) == ("cancelled", "")
    assert reply.tokens_used.estimated
    assert b"forbidden" not in stored()


async def test_a_crash_is_a_failure_from_which_the_run_can_be_resumed(start, model, stored):
    model.reply("crash 4242", Call("pay", {"amount": 1}))
    async with start(GUARD) as runtime:
        with pytest.raises(HookError) as raised:
            await (session := runtime.session()).send("Go")
        assert raised.value.retriable
        assert (await (await session.resume()).result()).content == "You said: Go"
        assert await hooks_run(session) == [("output", "failed"), ("output", "passed")]
    assert b"crash 4242" not in stored()


async def test_json_is_checked_again_and_a_draft_that_did_not_fit_is_not_kept(start, model, stored):
    for text in ("forbidden prose", '{"word": "rude"}', '["forbidden"]', '["forbidden"]'):
        model.reply(text)
    async with start(GUARD, response_format=SCHEMA) as runtime:
        assert (await runtime.session().send("Go")).parsed == {"word": "polite"}
        with pytest.raises(HoloDeckError, match=r"does not fit response_format\.$"):
            await runtime.session().send("Go")
    assert b"forbidden" not in stored()
    model.reply('{"word": "fine"}')
    async with start(hook("output", "sign"), response_format=SCHEMA) as runtime:
        with pytest.raises(HookError, match="does not fit response_format"):
            await runtime.session().send("Go")
