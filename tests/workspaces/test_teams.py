"""A delegate works on a copy of the workspace, and its changes come back with its result."""

import ast

from holodeck import File, Runtime
from tests.support.model import Call
from tests.teams.conftest import team  # noqa: F401
from tests.teams.scripts import agent, ask, calls, pay
from tests.workspaces.conftest import LIST, TOOLS, names, write

DO = {"name": "do", "type": "function", "file": "files.py", "function": "do"}


def do(*code):
    return "do", {"code": "; ".join(code)}


def top_of(team, tmp_path, *children, **options):  # noqa: F811
    """It asks them all at once, or else lists its files."""
    (tmp_path / "files.py").write_text(TOOLS)

    def script(request):
        is_listing = request.texts("user")[-1] == "List"
        return calls(*([do(LIST)] if is_listing else map(ask, children)))(request)

    return team.add("top", script, tools=[DO, *(agent(name, **options) for name in children)])


async def held(session):
    return ast.literal_eval((await session.send("List")).tool_calls[0].result)


async def test_delegates_side_by_side_each_have_a_copy_and_no_change_is_lost(team, tmp_path):  # noqa: F811
    copy = "(w / 'copy').write_bytes((w / 'in.txt').read_bytes())"
    team.add("left", calls(do(copy, write("both.md", "L"), "(w / 'in.txt').unlink()")), tools=[DO])
    team.add("low", calls(do(write("both.md", "R"), write(".kept", "K"))), tools=[DO])
    team.add("right", calls(ask("low")), tools=[agent("low")])
    async with Runtime(top_of(team, tmp_path, "left", "right")) as runtime:
        reply = await (session := runtime.session()).send("Go", files=[File("in.txt", b"in")])
        assert sorted(names(reply)) == ["both.md", "both.md", "copy"]
        assert "this one is both-2.md" in reply.content
        found = await held(session)
    assert {found.pop("both.md"), found.pop("both-2.md")} == {b"L", b"R"}
    assert found == {"copy": b"in", ".kept": b"K"}


async def test_what_a_delegate_wrote_before_an_approval_comes_back_after_it(team, tmp_path):  # noqa: F811
    def script(request):
        steps = [do(write("a", "1")), pay("x"), do("(w / 'b').write_bytes((w / 'a').read_bytes())")]
        done = len(request.texts("tool"))
        return [Call(*steps[done])] if done < len(steps) else ["Done"]

    team.add("child", script, tools=[DO])
    top = top_of(team, tmp_path, "child")
    async with Runtime(top) as runtime:
        [request] = (await runtime.session("s").send("Go")).pending
    async with Runtime(top) as runtime:
        reply = await (await runtime.session("s").approve(request.call_id)).result()
        assert names(reply) == ["a", "b"]
        assert await held(runtime.session("s")) == {"a": b"1", "b": b"1"}


async def test_a_delegate_that_remembers_gets_the_parents_files_anew(team, tmp_path):  # noqa: F811
    team.add("child", calls(do(LIST)), tools=[DO])
    async with Runtime(top_of(team, tmp_path, "child", remember=True)) as runtime:
        await (session := runtime.session()).send("Go", files=[File("a.txt", b"1")])
        reply = await session.send("Go", files=[File("b.txt", b"2")])
    assert ast.literal_eval(reply.content.strip("()")) == {"a.txt": b"1", "b.txt": b"2"}
    assert not reply.files
