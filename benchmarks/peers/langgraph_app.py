"""LangGraph with its SQLite checkpointer, behind as little AG-UI as the load needs."""

import json
from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from tools import add


@asynccontextmanager
async def lifespan(app):
    async with AsyncSqliteSaver.from_conn_string("langgraph.db") as saver:
        model = ChatOpenAI(model="scripted")
        yield {"agent": create_agent(model, [add], system_prompt="Be brief.", checkpointer=saver)}


def frame(kind, **fields):
    return f"data: {json.dumps({'type': kind, **fields})}\n\n"


async def events(agent, run):
    question = {"messages": [{"role": "user", "content": run["messages"][-1]["content"]}]}
    config = {"configurable": {"thread_id": run["threadId"]}}
    yield frame("RUN_STARTED")
    async for message, _ in agent.astream(question, config, stream_mode="messages"):
        if message.type == "tool":
            yield frame("TOOL_CALL_RESULT", content=message.content)
        elif message.content:
            yield frame("TEXT_MESSAGE_CONTENT", messageId=message.id, delta=message.content)
    yield frame("RUN_FINISHED")


async def run(request):
    frames = events(request.state.agent, await request.json())
    return StreamingResponse(frames, media_type="text/event-stream")


app = Starlette(routes=[Route("/agui", run, methods=["POST"])], lifespan=lifespan)
