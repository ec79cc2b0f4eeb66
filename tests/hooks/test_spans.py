"""What a collector is told of hooks."""

import pytest

from tests.hooks.conftest import hook
from tests.support.model import Call
from tests.telemetry.test_telemetry import attributes, collector, observed  # noqa: F401

pytestmark = pytest.mark.slow


async def test_each_hook_has_a_span_without_what_it_saw(start, model, collector):  # noqa: F811
    hooks = hook("input", "guard"), hook("before_tool", "double"), hook("output", "guard")
    model.reply(Call("pay", {"amount": 1}))
    model.reply("Quite forbidden.")
    traces = {"traces": {"capture_content": True}}
    async with start(*hooks, observability=observed(collector, **traces)) as runtime:
        await runtime.session().send("rude")
    [turn], spans = collector.named("invoke_agent"), collector.named("hook")
    assert {span.parent_span_id for span in spans} == {turn.span_id}
    assert [(span.name, attributes(span)["holodeck.hook.outcome"]) for span in spans] == [
        *[("hook guard", "changed"), ("hook double", "changed"), ("hook guard", "blocked")]
    ]
    assert b"polite" in collector.raw
    assert b"rude" not in collector.raw
    assert b"forbidden" not in collector.raw
