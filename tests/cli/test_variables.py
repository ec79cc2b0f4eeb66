"""What Python tools find in `os.environ` where several agents share a process."""

import os
from unittest.mock import patch

import pytest

from holodeck import ConfigError
from transports.cli.loading import Loader

TOOL = {"name": "look", "type": "function", "file": "../tools.py", "function": "look"}


@pytest.fixture(params=["server", "team"])
def load(request, write_agent, tmp_path):
    """Loads `shop` and `depot`, side by side or as a team, each with a `.env` of its own."""

    def load(shops, depots, with_code=("shop", "depot")):
        paths = []
        for name, variables in {"shop": shops, "depot": depots}.items():
            tools = [TOOL] * (name in with_code)
            if name == "shop" and request.param == "team":
                tools.append({"name": "depot", "type": "agent", "file": "../depot"})
            (folder := tmp_path / name).mkdir(exist_ok=True)
            (folder / ".env").write_text(variables)
            paths.append(write_agent(name=name, tools=tools).rename(folder / "agent.yaml"))
        return Loader(paths if request.param == "server" else paths[:1])

    with patch.dict(os.environ):
        yield load


def test_tools_that_would_read_anothers_value_stop_the_start(load):
    with pytest.raises(ConfigError, match="shop and depot differ on SHOP_DB") as caught:
        load("SHOP_DB=first\nREGION=eu", "SHOP_DB=second\nREGION=eu")
    assert ("REGION" in str(caught.value), "second" in str(caught.value)) == (False, False)
    with pytest.raises(ConfigError, match="differ on https_proxy"):
        load("https_proxy=http://localhost:1", "https_proxy=http://localhost:2", with_code=())


def test_the_one_agent_with_python_tools_has_its_own_values(load):
    load("SHOP_DB=first", "SHOP_DB=second\nSHELF=7", with_code=["depot"])
    assert (os.environ["SHOP_DB"], os.environ["SHELF"]) == ("second", "7")


def test_each_model_keeps_its_key_and_no_tool_finds_the_others(load):
    del os.environ["OPENAI_API_KEY"]
    agents = load("OPENAI_API_KEY=first", "OPENAI_API_KEY=second").agents
    members = [member for agent in agents for member in (agent, *agent.team.values())]
    assert [member.model.api_key for member in members] == ["first", "second"]
    assert "OPENAI_API_KEY" not in os.environ


def test_an_edit_that_makes_them_differ_is_refused_each_time(load, tmp_path):
    loader = load("SHOP_DB=first", "SHOP_DB=first")
    (tmp_path / "shop/.env").write_text("SHOP_DB=second")
    for _ in range(2):
        with pytest.raises(ConfigError, match="differ on SHOP_DB"):
            loader.load_again(0)
    assert os.environ["SHOP_DB"] == loader.agents[0].environment["SHOP_DB"] == "first"
