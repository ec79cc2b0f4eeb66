"""A search's embedding is a model request of its turn."""

import pytest

from holodeck import ConfigError, TokenUsage, Usage
from tests.support.model import Call

TOOLS = [{"name": "kb", "type": "vectorstore", "source": "notes.md"}]
QUERY = "which days are open?"
CHAT = 0.162
"""The cost of a turn's two scripted requests."""


@pytest.fixture(autouse=True)
def notes(tmp_path, model):
    (tmp_path / "notes.md").write_text("We are open from nine to five on every day but Sunday.")
    model.reply(Call("kb_search", {"query": QUERY}))


async def test_a_query_counts_for_its_turn_at_the_embedding_models_price(start, provider):
    embedder = {"provider": "openai", "name": "text-embedding-3-small"}
    runtime = await start(provider, tools=TOOLS, embedding_provider=embedder)
    reply = await runtime.session().send("Hello")

    assert (reply.tokens_used.total_tokens, reply.cost_usd) == (36 + 4, 0.16200008)
    groups = (await runtime.usage(by="model")).groups
    assert groups["text-embedding-3-small"] == Usage(0, TokenUsage(4, 0, 4), 8e-8)


@pytest.mark.parametrize(
    ("provider", "block", "name", "cost"),
    [
        ("openai", None, "unheard-of", None),
        ("openai", {"name": "own", "price": {"input": 1000, "output": 0}}, None, CHAT + 0.004),
        ("openai", {"name": "other", "price": {"input": 1, "output": 0}}, "unheard-of", None),
        ("ollama", None, None, CHAT),
    ],
)
async def test_no_other_models_price_is_taken(start, provider, block, name, cost):
    sections = {"embedding_provider": {"provider": provider} | block} if block else {}
    runtime = await start(provider, tools=[TOOLS[0] | {"embedding_model": name}], **sections)

    assert (await runtime.session().send("Hello")).cost_usd == cost


async def test_a_query_that_the_provider_does_not_count_is_estimated(start):
    runtime = await start(tools=[TOOLS[0] | {"embedding_model": "gemini-embedding-001"}])

    used = (await runtime.session().send("Hello")).tokens_used
    assert (used.prompt_tokens, used.estimated) == (22 + len(QUERY) / 4, True)


async def test_a_limit_in_dollars_needs_the_embedding_models_price(start):
    tools = [TOOLS[0] | {"embedding_model": "unheard-of"}]
    with pytest.raises(ConfigError, match=r"'unheard-of'.*`embedding_provider\.price"):
        await start(tools=tools, limits={"per_turn": {"usd": 1}})


async def test_googles_model_has_its_price_under_its_path_too(start, model):
    named = {"provider": "google", "name": "models/gemini-embedding-001", "api_key": "k"}
    runtime = await start(tools=TOOLS, embedding_provider=named | {"endpoint": model.url})

    assert (await runtime.session().send("Hello")).cost_usd > CHAT
