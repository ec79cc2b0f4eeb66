"""A team's memory, and its children in search and in erasing."""

from holodeck import Erased, Runtime
from tests.support.stores import location  # noqa: F401
from tests.teams.scripts import agent, ask, calls


async def test_children_remember_are_not_found_and_are_erased(location, team):  # noqa: F811
    keep = ("notes", {"action": "keep", "fact": "Likes tea."})
    team.add("low", calls(keep), tools=[{"name": "notes", "type": "memory"}])
    top = team.add("top", calls(ask("low", "zanzibar")), tools=[agent("low")])
    async with Runtime(top, store=location) as runtime:
        for session in "ab":
            await runtime.session(session, owner="ann").send("Hello")
        assert "Likes tea." in team.requests("low")[-1].system
        assert "Likes tea." not in team.requests("top")[-1].system
        assert not (await runtime.search_sessions("zanzibar", owner="ann")).sessions
        assert "child" in {entry.key.kind for entry in await runtime._store.entries("top")}
        assert await runtime.erase("ann") == Erased(conversations=2, uploads=0, facts=1)
        assert await runtime._store.entries("top") == []
