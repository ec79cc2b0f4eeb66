"""Several agents behind one port: each has its own routes, and all have one store and key set."""

import sqlite3
from contextlib import closing

import pytest
from openai import NotFoundError, OpenAI

from holodeck import ConfigError, Runtime
from tests.http.client import Client, bearer, problem, run_input, user
from tests.support.server import ServeProcess
from transports.http import create_app

pytestmark = pytest.mark.slow

HELLO = {"message": "Hello", "session_id": "s"}


@pytest.fixture
def agents(write_agent, tmp_path):
    """`sales` on OpenAI and `help desk` on Claude, each in a folder of its own."""

    def write(name, provider):
        sections = {"description": f"Does {name}.", "instructions": {"inline": f"You are {name}."}}
        (folder := tmp_path / name).mkdir()
        return write_agent(provider, name=name, **sections).rename(folder / "agent.yaml")

    return write("sales", "openai"), write("help desk", "anthropic")


def test_two_agents_share_a_port_a_store_and_keys_but_no_conversation(agents, model):
    sales, desk = agents
    sales.with_name(".env").write_text("REGION=north\n")
    desk.with_name(".env").write_text("HOLODECK_API_KEYS=ann:ann-key\nREGION=south\n")
    with ServeProcess(sales, desk) as server, Client(server.url, headers=bearer("ann-key")) as api:
        assert api.get("/agents").json()["agents"] == [
            {"name": "sales", "description": "Does sales.", "path": "/agent/sales"},
            {"name": "help desk", "description": "Does help desk.", "path": "/agent/help%20desk"},
        ]
        for path in ("/agents", "/sessions", "/agent/sales/sessions", "/agent/nobody/sessions"):
            problem(api.get(path, headers=bearer("wrong")), 401, "unauthorized")
        assert "/agents lists" in problem(api.get("/agent/nobody/tools"), 404, "not_found")

        model.reply("From sales.")
        api.post("/agent/sales/chat", json=HELLO).raise_for_status()
        assert api.get("/agent/help desk/sessions").json()["sessions"] == []
        model.reply("From the desk.")
        later = api.post("/agent/help desk/chat", json=HELLO, headers={"Prefer": "respond-async"})
        assert later.headers["location"].startswith("/agent/help%20desk/sessions/s/runs/")
        api.get("/agent/help desk/sessions/s/stream")
        assert api.get(later.headers["location"]).json()["content"] == "From the desk."
        assert api.said() == ["Hello", "From sales."]

        api.post("/agent/help desk/awp", json=run_input(user("1", "Hi"), thread="t"))
        assert "You are help desk." in model.requests[-1].system
        assert api.get("/health").json()["active_sessions"] == 3
        assert api.get("/agent/sales/health").json()["active_sessions"] == 1
        assert "/agent/{name}/sessions" in api.get("/openapi.json").json()["paths"]

        with OpenAI(base_url=f"{server.url}/v1", api_key="ann-key") as openai:
            assert [each.id for each in openai.models.list()] == ["sales", "help desk"]
            said = [{"role": "user", "content": "Hi"}]
            for name in ("help desk", "sales"):
                assert openai.chat.completions.create(model=name, messages=said).model == name
                assert f"You are {name}." in model.requests[-1].system
            with pytest.raises(NotFoundError, match="'gpt-6'"):
                openai.chat.completions.create(model="gpt-6", messages=said)
    assert server.process.returncode == 0
    assert not (desk.parent / ".holodeck/sessions.db").exists()
    with closing(sqlite3.connect(sales.parent / ".holodeck/sessions.db")) as store:
        assert "help desk" in "".join(store.iterdump())


def test_one_agent_answers_under_its_name_too_and_takes_any_model(serve, write_agent):
    api = serve(write_agent())
    api.say("Hello")
    assert api.get("/agent/demo/sessions").json() == api.get("/sessions").json()
    body = {"model": "gpt-6", "messages": [{"role": "user", "content": "Hi"}]}
    assert api.post("/v1/chat/completions", json=body).json()["model"] == "demo"


def test_agents_that_cannot_share_a_server_are_refused(agents):
    with pytest.raises(ConfigError, match="Two agents are named 'sales'"):
        create_app(Runtime(agents[0]), Runtime(agents[0]))
    with pytest.raises(ConfigError, match="no agent"):
        create_app([])
    for number, path in enumerate(agents):
        path.with_name(".env").write_text(f"HOLODECK_API_KEYS=ann:key-{number}\n")
    with pytest.raises(ConfigError, match="HOLODECK_API_KEYS has another value for 'help desk'"):
        create_app([Runtime(path) for path in agents])
