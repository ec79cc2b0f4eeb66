"""Pydantic AI behind AG-UI. It keeps no sessions, and has no telemetry unless asked."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.routing import Route
from tools import add

agent = Agent(OpenAIChatModel("scripted"), instructions="Be brief.", tools=[add])


async def run(request):
    return await AGUIAdapter.dispatch_request(request, agent=agent)


app = Starlette(routes=[Route("/agui", run, methods=["POST"])])
