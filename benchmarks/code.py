"""A code call beyond the bare sandboxed interpreter: `python -m benchmarks.code [CALLS]`.

A call is timed from its start to its stored result, in a real conversation on SQLite, and writes
a small file. The bare interpreter does the same under the same bubblewrap command, in turn with it.
Exits with 1 if a median is more than 50 ms over, or grows by more than 5 ms with unchanged files.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from holodeck import Runtime, ToolFinished, ToolStarted, load_agent
from holodeck.tools.code.sandbox import Sandbox
from tests.support.model import Call, ScriptedModel

AGENT = """
name: bench
model: {{provider: openai, name: llama-3.3-70b, endpoint: "{url}/v1", api_key: dummy}}
instructions: {{inline: Be brief.}}
tools: [{{name: python, type: code}}]
"""
UNCHANGED = {"No files": (0, 0), "One of 50 MB": (1, 50 << 20), "1,000 of 1 kB": (1000, 1000)}
FILL = "import os\nfor n in range({}): open(f'{{n}}.bin', 'wb').write(os.urandom({}))"
WRITE = "_ = open('out.txt', 'w').write('{}')"
MOST, MOST_GROWTH = 50, 5


async def call(session, model, code):
    model.reply(Call("python", {"code": code}))
    times = {}
    async for event in (turn := await session.submit("Run it")).events():
        times[type(event)] = time.perf_counter()
    assert (await turn.result()).tool_calls[0].status == "success"
    return times[ToolFinished] - times[ToolStarted]


def bare(command):
    began = time.perf_counter()
    subprocess.run(command, env={}, check=True)
    return time.perf_counter() - began


async def measure(folder, model, calls):
    (path := folder / "agent.yaml").write_text(AGENT.format(url=model.url))
    (empty := folder / "bare").mkdir()
    sandbox = await Sandbox.opened((agent := load_agent(path)).tools[0], agent)
    command = [*sandbox.command(empty), "-c", WRITE.format(0)]
    extras = {name: [] for name in UNCHANGED}
    async with Runtime(path, store=folder / "bench.db") as runtime:
        sessions = {name: runtime.session() for name in UNCHANGED}
        for name, files in UNCHANGED.items():
            await call(sessions[name], model, FILL.format(*files))
        for number in range(calls):
            for name, session in sessions.items():
                ours = await call(session, model, WRITE.format(number))
                extras[name].append(ours - await asyncio.to_thread(bare, command))
    return {name: 1000 * statistics.median(each) for name, each in extras.items()}


def main(calls=30):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        extras = uvloop.run(measure(Path(folder), model, calls))
    for name, extra in extras.items():
        print(f"{name}: {extra:.1f} ms beyond the bare interpreter (at most {MOST})")
    growth = max(extras.values()) - extras["No files"]
    print(f"Growth with unchanged files: {growth:.1f} ms (at most {MOST_GROWTH})")
    sys.exit(max(extras.values()) > MOST or growth > MOST_GROWTH)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
