"""Agno behind AG-UI, with its sessions in SQLite and its telemetry off."""

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.os.interfaces.agui import AGUI
from tools import add

agent = Agent(
    name="bench",
    model=OpenAIChat(id="scripted"),
    instructions="Be brief.",
    tools=[add],
    db=SqliteDb(db_file="agno.db"),
    add_history_to_context=True,
    telemetry=False,
)
app = AgentOS(agents=[agent], interfaces=[AGUI(agent=agent)], telemetry=False).get_app()
