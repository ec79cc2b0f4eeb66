"""Follows the tutorial as a reader does: saves its files, and runs its commands in a shell."""

import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from holodeck.config import CURRENT_MODELS
from tests.conftest import KEY
from tests.support.model import Call
from tests.support.programs import HOLODECK, ROOT, program
from tests.support.server import ServeProcess

PAGE = ROOT / "docs" / "tutorial.md"
STEP = re.compile(r"(?:(Save this as|Add this to) `(.+?)`[^\n]*\n\n)?```(\w+)\n(?s:(.*?))```")


def shop_assistant(request):
    """Knows nothing but what its tools tell it."""
    question, results = request.texts("user")[-1], request.texts("tool")
    _, is_judge, material = question.partition("\n\nMaterial:\n")
    if is_judge:
        shown = json.loads(material)
        facts = re.findall(r"30 days|\$120\.00", shown["expected_output"])
        return [json.dumps({"score": 10 * (facts[0] in shown["actual_output"])})]
    if "my_orders" not in request.tools:  # `check --live`, with its own tool.
        own = [tool for tool in request.tools if tool != "get_time"]
        return [Call(own[0])] if own and not results else [results[-1] if results else "Hello"]
    if not results:
        about_rules = "return" in question
        return [Call("handbook_search", {"query": question}) if about_rules else Call("my_orders")]
    if "cracked" in question and len(results) == 1:
        ((number, order),) = json.loads(results[0]).items()
        return [Call("refund", {"order": int(number), "amount": order["price"]})]
    return [results[-1]]


class Reader:
    """`seen` has each command with what it printed. A command that fails, fails the test."""

    def __init__(self, folder, servers):
        self.folder, self.seen = folder, []
        self._servers = servers
        self._server = None

    def save(self, name, text, *, append):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(path.read_text() + text if append else text)

    def type(self, command):
        if command.startswith("holodeck serve"):
            assert shlex.split(command)[2:] == ["--port", "8000"]  # It gets a free one instead.
            self._server = self._servers.enter_context(ServeProcess(self.folder))
            return
        typed = command.replace("localhost:8000", self._server.url) if self._server else command
        if " ID " in command:
            typed = typed.replace(" ID ", f" {re.search(r'ID: (.+)', self.seen[-1][1])[1]} ")
        script = f'set -o pipefail; {typed} && echo && echo "$PWD"'
        done = subprocess.run(
            ["bash", "-c", script], cwd=self.folder, capture_output=True, text=True
        )
        assert (done.returncode, "Warning" in done.stderr) == (0, False), (command, done)
        printed, _, folder = done.stdout.rstrip().rpartition("\n")
        self.folder = Path(folder)
        self.seen.append((command, printed))

    def output_of(self, words):
        return next(printed for command, printed in self.seen if words in command)


def test_the_tutorial_ends_in_a_served_and_tested_agent(model, tmp_path, monkeypatch):
    program("curl")
    monkeypatch.setenv("PATH", f"{Path(HOLODECK).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    # OpenAI's own address gets this protocol unasked, and any other must be told.
    (Path.home() / ".holodeck").mkdir()
    (Path.home() / ".holodeck/config.yaml").write_text("providers: {openai: {api: responses}}")
    model.otherwise = shop_assistant
    page = PAGE.read_text()
    assert all(CURRENT_MODELS[provider] in page for provider in ("openai", "anthropic"))

    with ExitStack() as servers:
        reader = Reader(tmp_path, servers)
        for verb, name, language, text in STEP.findall(page):
            if name:
                reader.save(name, text, append=verb.startswith("Add"))
                continue
            assert language == "sh", f"Nothing says what to do with:\n{text}"
            for command in text.replace("\\\n", "").splitlines():
                reader.type(command)

    assert "refunded in full" in reader.output_of("holodeck search")
    assert re.findall("helmet|bell", reader.output_of("holodeck chat")) == ["helmet"]
    assert reader.output_of("--output before.json").count("3 of 3") == 3
    assert "no change" in reader.output_of("--compare")
    assert "refunds a damaged helmet" in (reader.folder / "report.html").read_text()
    assert json.loads(reader.output_of("curl"))["status"] == "suspended"
    assert "Agent: Refunded $120.00 of order 1001." in reader.output_of("sessions show")
    assert "2 passed in" in reader.output_of("-k helmet")
    assert not model.objections
