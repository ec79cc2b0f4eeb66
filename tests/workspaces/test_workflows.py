"""A workflow's steps have the workspace, as any call has."""

from holodeck import Runtime
from tests.workflows.conftest import write_flow  # noqa: F401
from tests.workspaces.conftest import names

FLOW = """
def first(context: ToolContext) -> int:
    (context.workspace / "link").symlink_to(HERE)
    return (context.workspace / "a.txt").write_text("abc")

async def second(context: ToolContext) -> holodeck.File:
    return holodeck.File("b.txt", (context.workspace / "a.txt").read_bytes().upper())

async def run(flow, text: str):
    size = await flow.step(first)
    return f"{size + 1} {(await flow.step(second)).data.decode()}"
"""


async def test_steps_write_and_return_files(write_flow):  # noqa: F811
    async with Runtime(write_flow(FLOW)) as runtime:
        reply = await runtime.session().send("Go")
    assert (reply.content, names(reply)) == ("4 ABC", ["a.txt", "b.txt"])
