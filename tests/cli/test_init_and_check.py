"""`holodeck init`, `holodeck check` and what the command says of itself."""

from importlib.metadata import version
from pathlib import Path

import pytest

from holodeck import load_agent
from tests.support.model import Call
from tests.support.terminal import holodeck

HELLO = Path(__file__).parents[2] / "docs" / "examples" / "hello"


def test_version():
    assert holodeck("--version").stdout == f"holodeck {version('holodeck-runtime')}\n"


def test_mistyped_command_suggests_the_right_one():
    done = holodeck("chta")
    assert done.returncode == 1
    assert "Did you mean" in done.stderr


@pytest.mark.usefixtures("write_agent")
def test_new_agent_chats_and_runs_its_tool(model, tmp_path):
    assert "OPENAI_API_KEY" in holodeck("init", cwd=tmp_path).stdout
    model.reply(Call("get_time"))
    done = holodeck("chat", stdin="What time is it?\n", cwd=tmp_path)
    assert "[Tool] get_time → success" in done.stderr


def test_without_a_key_init_writes_the_hello_example(tmp_path):
    assert holodeck("init", tmp_path / "hello").returncode == 0
    assert (tmp_path / "hello" / "tools.py").read_text() == (HELLO / "tools.py").read_text()
    new, example = load_agent(tmp_path / "hello"), load_agent(HELLO)
    for key in ("model", "instructions", "test_cases"):
        assert getattr(new, key) == getattr(example, key)
    done = holodeck("check", HELLO)
    assert (done.returncode, done.stderr) == (0, "")
    assert "(local), with 1 tool and 1 test case" in done.stdout


def test_init_finds_a_key_in_a_dot_env_file(tmp_path):
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfANTHROPIC_API_KEY=sk-dummy\r\n")
    holodeck("init", tmp_path)
    assert load_agent(tmp_path).model.provider == "anthropic"


@pytest.mark.parametrize(("folder", "name"), [("My Bot: #1", "my-bot-1"), ("007", "007")])
def test_init_takes_a_provider_and_says_which_key_it_lacks(tmp_path, folder, name):
    done = holodeck("init", tmp_path / folder, "--provider", "azure_openai")
    agent = load_agent(tmp_path / folder)
    assert (done.returncode, agent.name, agent.model.provider) == (0, name, "azure_openai")
    assert "AZURE_OPENAI_API_KEY" in done.stderr


@pytest.mark.parametrize("file", ["agent.yaml", "tools.py"])
def test_init_overwrites_nothing(tmp_path, file):
    (tmp_path / file).write_text("mine")
    done = holodeck("init", tmp_path)
    assert done.returncode == 1
    assert f"{file} already exists" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {file: "mine"}


def test_check_allows_warnings_and_calls_no_model(write_agent, model, monkeypatch):
    agent = write_agent(descripton="A typing mistake.")
    monkeypatch.delenv("OPENAI_API_KEY")
    done = holodeck("check", agent)
    assert (done.returncode, model.requests) == (0, [])
    assert "descripton" in done.stderr
    assert "Warning: OPENAI_API_KEY is not set" in done.stderr


def test_check_fails_on_a_tool_that_does_not_import(write_agent):
    done = holodeck("check", write_agent(functions="import no_such_module\ndef f(): ..."))
    assert (done.returncode, done.stdout) == (1, "")
    assert "no_such_module" in done.stderr


def test_check_names_the_line_of_malformed_yaml(tmp_path):
    (tmp_path / "agent.yaml").write_text("name: a\nmodel: b: c\n")
    done = holodeck("check", cwd=tmp_path)
    assert done.returncode == 1
    assert "agent.yaml:2" in done.stderr
