"""`holodeck memory`, and `holodeck sessions` search, rename and erase."""

import json

import pytest

from holodeck import Runtime
from tests.support.model import Call
from tests.support.nats import Nats
from tests.support.terminal import holodeck

pytestmark = pytest.mark.slow


@pytest.fixture
async def run(write_agent, model):
    agent = write_agent(tools=[{"name": "notes", "type": "memory"}])
    model.reply(*(Call("notes", {"action": "keep", "fact": f}) for f in ["Tea\x1b[2J", "Oslo"]))
    async with Runtime(agent) as runtime:
        await runtime.session("hers", owner="ann").send("東京の天気")
    return lambda *arguments: holodeck(*arguments, "--agent", agent, "--owner", "ann")


def test_memory_is_listed_and_deleted(run):
    tea, oslo = run("memory", "list").stdout.splitlines()
    assert (tea.split()[-1], oslo.split()[-1]) == ("Tea", "Oslo")
    assert run("memory", "forget", tea.split()[0]).stdout == "Deleted 1 fact.\n"
    assert "There is no fact" in run("memory", "forget", tea.split()[0]).stderr
    assert json.loads(run("memory", "clear", "--json").stdout) == {"deleted": 1}


def test_a_conversation_is_renamed_found_and_erased(run):
    assert run("sessions", "rename", "hers", "Weather").stdout == "Renamed hers.\n"
    (found,) = json.loads(run("sessions", "search", "天気", "weather", "--json").stdout)
    assert (found["id"], found["title"]) == ("hers", "Weather")
    assert run("sessions", "erase").stdout == "Erased 1 conversation, 0 uploads and 2 facts.\n"
    assert run("sessions", "search", "天気").stdout == "No conversation has these words.\n"


def test_an_empty_list_names_the_owners_who_have_conversations(run, tmp_path):
    said = holodeck("sessions", "list", cwd=tmp_path).stdout
    assert "default has no conversations. Other owners do: ann." in said
    run("sessions", "erase")
    assert run("sessions", "list").stdout == "There are no conversations.\n"


def test_erase_needs_an_owner(write_agent):
    done = holodeck("sessions", "erase", "--agent", write_agent())
    assert (done.returncode, "--owner" in done.stderr) == (1, True)


def test_a_store_that_searches_only_titles_says_so(write_agent, tmp_path):
    with Nats(tmp_path) as nats:
        done = holodeck("sessions", "search", "x", "--agent", write_agent(), "--store", nats.url)
    assert "titles only" in done.stderr
