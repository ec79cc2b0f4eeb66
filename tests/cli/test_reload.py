"""`holodeck chat` and `holodeck serve --reload` take up edits between turns."""

import pytest

from tests.http.client import CHAT, Client, frames, text_of
from tests.support.model import Call, Hold
from tests.support.server import ServeProcess
from tests.support.terminal import CTRL_C, Terminal, holodeck
from tests.support.waiting import block_until

pytestmark = pytest.mark.slow

TOOL = """
    import os

    calls = []

    def which():
        from lib import answer  # Only once it is called.

        calls.append(1)
        return f"{answer.TEXT} {os.environ['PLACE']} {len(calls)}"
"""
MEMBER = "{name: member, model: {provider: openai, name: m}, instructions: {inline: %s}}"


@pytest.fixture
def folder(write_agent, tmp_path):
    """An agent with a file of each kind."""
    files = {
        "instructions.md": "Be old.",
        ".env": "PLACE=Oslo",
        "lib/answer.py": "TEXT = 'one'",
        "docs/returns.md": "Returns take 30 days.",
        "member.yaml": MEMBER % "Old member.",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    docs = {"name": "docs", "type": "hierarchical_document", "source": "docs"}
    tools = [
        docs | {"search_mode": "keyword"},
        {"name": "member", "type": "agent", "file": "member.yaml"},
    ]
    write_agent(functions=TOOL, tools=tools, instructions={"file": "instructions.md"})
    return tmp_path


def test_a_server_follows_each_kind_of_file_and_drops_no_stream(folder, model):
    with ServeProcess(folder, "--reload") as server, Client(server.url) as api:

        def result_of(tool, **arguments):
            model.reply(Call(tool, arguments))
            return api.say("Go")["content"].removeprefix("The tool said: ")

        assert result_of("which") == "one Oslo 1"
        (folder / "docs/returns.md").write_text("Returns take 60 days.")
        assert "60 days" in result_of("docs_search", query="returns")
        (folder / "docs/new.md").write_text("Delivery is free.")
        (folder / "docs/returns.md").unlink()
        found = result_of("docs_search", query="returns delivery")
        assert ("is free" in found, "days" in found) == (True, False)
        (folder / "docs/server.log").write_text("Nothing indexes this.")
        assert result_of("which") == "one Oslo 2"  # No tool was started anew for those.
        assert server.output.count("Reloaded") == 2

        model.reply("Half, ", hold := Hold(), "and whole.")
        with api.stream("POST", f"{CHAT}/stream", json={"message": "Slow"}) as stream:
            hold.reached.wait()
            (folder / "instructions.md").write_text("Be new.")
            block_until(lambda: "Reloaded after a change to instructions.md." in server.output)
            hold.release.set()
            assert text_of(frames(stream)) == "Half, and whole."

        assert result_of("which") == "one Oslo 1"
        assert model.requests[-1].system == "Be new."
        (folder / "lib/answer.py").write_text("TEXT = 'two'")
        assert result_of("which") == "two Oslo 1"
        (folder / ".env").write_text("PLACE=Rome\nHOLODECK_API_KEYS=ann:a-new-key")
        assert result_of("which") == "two Rome 1"
        assert "HOLODECK_API_KEYS takes effect only after a restart" in server.output
        (folder / "member.yaml").write_text(MEMBER % "New member.")
        result_of("member", message="Hi")
        assert model.requests[-2].system == "New member."

        tools = folder / "tools.py"
        tools.write_text("import missing\n" + tools.read_text())
        assert result_of("which") == "two Rome 1"
        assert server.output.count("tools.py:1: tools.py failed to import") == 1
        (folder / "missing.py").write_text("import os; os.environ['PLACE'] = 'Bern'")
        assert result_of("which") == "two Bern 1"
        assert server.stop() == 0
    assert "Traceback" not in server.output


def test_reload_does_not_go_with_workers(write_agent):
    done = holodeck("serve", write_agent(), "--reload", "--workers", "2")
    assert (done.returncode, "Leave out --workers" in done.stderr) == (1, True)


def test_chat_shows_a_broken_edit_goes_on_and_takes_up_its_mending(write_agent, model):
    agent = write_agent()
    with Terminal("chat", agent, columns=200) as terminal:
        terminal.say("One")
        terminal.wait_for("You said: One")
        agent.write_text("name: [")
        terminal.say("Two")
        terminal.wait_for("You said: Two")
        assert f"Error: {agent}:" in terminal.text
        assert "demo goes on as it was before the edit." in terminal.text

        write_agent(functions="import time\ntime.sleep(600)\ndef hangs(): ...")
        terminal.say("Never")
        terminal.wait_for("Reloading")
        terminal.press(CTRL_C)
        terminal.wait_for("Your line was not sent.")

        write_agent(instructions={"inline": "Be new."})
        terminal.say("/retry")
        terminal.wait_for("Reloaded after a change to agent.yaml.\nAgent: You said: Two")
        terminal.say("exit")
        assert terminal.exit_code() == 0
    asked = [(request.system, request.texts("user")) for request in model.requests[1:]]
    assert asked == [("Be brief.", ["One", "Two"]), ("Be new.", ["One", "Two"])]
