"""Opens toolboxes for tests, and calls their tools as a backend does."""

from contextlib import asynccontextmanager

from holodeck.config import load_agent
from holodeck.tools.toolbox import Toolbox
from holodeck.values import ToolCall


@asynccontextmanager
async def opened(path):
    toolbox = Toolbox(load_agent(path))
    await toolbox.open()
    try:
        yield toolbox
    finally:
        await toolbox.close()


async def call(toolbox, name, /, **arguments):
    return await toolbox.tools[name].run(ToolCall("call-1", name, arguments))
