"""How soon `holodeck chat` shows its prompt, and how much memory it holds after 50 messages.

Run it as `python -m benchmarks.startup`. It exits with 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pexpect
import psutil

from tests.support.model import ScriptedModel
from tests.support.programs import HOLODECK

ROUNDS = 5
MESSAGES = 50
AGENT = "name: demo\nmodel: {provider: openai, name: scripted}\ninstructions: {inline: Help.}\n"
REPLY = ["A **paragraph** of the usual length, with `code` in it. "] * 20


def chat(folder, environment):
    terminal = pexpect.spawn(HOLODECK, ["chat"], cwd=folder, env=environment, timeout=120)
    terminal.delaybeforesend = None
    terminal.expect_exact("You:")
    return terminal


def time_to_prompt(folder, environment):
    start = time.perf_counter()
    with chat(folder, environment):
        return time.perf_counter() - start


def time_to_import_semantic_kernel(environment):
    """The import alone, without Python's own start and exit, which makes the ratio stricter."""
    code = "import time; t = time.perf_counter(); import semantic_kernel; print(time.perf_counter() - t)"  # noqa: E501
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def megabytes_after_messages(folder, environment, model):
    with chat(folder, environment) as terminal:
        for number in range(MESSAGES):
            model.reply(*REPLY, f"\n\nEnd-{number}.")
            terminal.send(f"Message {number}\r")
            terminal.expect_exact(f"End-{number}.")
            terminal.expect_exact("You:")
        return psutil.Process(terminal.pid).memory_info().rss / 1e6


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        Path(folder, "agent.yaml").write_text(AGENT)
        environment = {
            "HOME": folder,
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "OPENAI_API_KEY": "sk-dummy",
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX", ""),
        }
        # This goes first, and so leaves the bytecode compiled for both of the timings.
        memory = megabytes_after_messages(folder, environment, model)
        rounds = [
            (time_to_prompt(folder, environment), time_to_import_semantic_kernel(environment))
            for _ in range(ROUNDS)
        ]
    prompt, kernel = map(statistics.median, zip(*rounds, strict=True))
    print(f"Times are medians of {ROUNDS} alternating runs, on {os.cpu_count()} cores.")
    print(f"{'Importing Semantic Kernel, s':<32}{kernel:8.2f}")
    figures = [
        ("Time to the prompt, s", prompt, 1),
        ("Prompt over import", prompt / kernel, 0.4),
        (f"Resident after {MESSAGES} messages, MB", memory, 200),
    ]
    for label, figure, target in figures:
        print(
            f"{label:<32}{figure:8.2f}   under {target}: {'met' if figure < target else 'MISSED'}"
        )
    return any(figure >= target for _, figure, target in figures)


if __name__ == "__main__":
    sys.exit(main())
