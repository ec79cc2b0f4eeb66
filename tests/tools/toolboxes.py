"""Opens toolboxes for tests, and calls their tools as a backend does."""

from contextlib import asynccontextmanager

from holodeck.backends.models import Models
from holodeck.config import load_agent
from holodeck.messages.values import ToolCall
from holodeck.system.startup import Startup
from holodeck.tools.toolbox import Toolbox


@asynccontextmanager
async def opened(path):
    toolbox = Toolbox(load_agent(path), Startup(), Models.started)
    await toolbox.open()
    try:
        yield toolbox
    finally:
        await toolbox.close()


async def call(toolbox, name, /, **arguments):
    return await toolbox.tools[name].run(ToolCall("call-1", name, arguments))
