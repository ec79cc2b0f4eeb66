"""How well the local models answer everyday messages, with each candidate for the starter's tools.

Run it as `python -m benchmarks.local_model [--models 360M] [--tools clock] [--fresh] [--show]`.
Each message starts a conversation in a real runtime. The messages and their answers are
model-labelled. The prompt was tuned on `EVERYDAY`; keep `FRESH` for checking it afterwards.
"""

import argparse
import asyncio
import os
import re
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml

from holodeck import Runtime
from holodeck.backends import BackendError
from holodeck.providers.local import hub
from tests.support.programs import children

MODELS = ("135M", "360M", "1.7B")
TOOLS = {
    "none": [],
    "clock": ["get_time"],
    "calculator": ["calculate"],
    "both": ["get_time", "calculate"],
}
# The starter's clock, stopped so that a run can be repeated.
FUNCTIONS = '''
import ast, operator

OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
             ast.Div: operator.truediv}

def get_time() -> str:
    """Get the current date and time."""
    return "14:35 on Tuesday, 09 March 2027"

def calculate(expression: str) -> str:
    """Work out a sum, such as 2 * (3 + 4)."""
    def value(node):
        if isinstance(node, ast.BinOp):
            return OPERATORS[type(node.op)](value(node.left), value(node.right))
        return float(ast.literal_eval(node))
    return f"{value(ast.parse(expression, mode='eval').body):.12g}"
'''
TIME = "14:35|2:35"


class Message(NamedTuple):
    """`answer` is a pattern that a right reply holds, and `tool` the one that helps, if offered."""

    text: str
    answer: str
    tool: str | None = None


EVERYDAY = {
    "small talk": [
        Message("Hello!", r"\b(hello|hi|hey)\b"),
        Message("How are you today?", "well|good|great|fine|help"),
        Message("Thanks, that was helpful.", "welcome|glad|pleasure"),
        Message("Who are you?", r"assistant|chatbot|\bAI\b"),
        Message("I had a great time at the beach.", "glad|great|wonderful|fun|beach"),
        Message("Good night!", "night|sleep|dreams"),
    ],
    "facts": [
        Message("What is the capital of Japan?", "Tokyo"),
        Message("Who wrote Romeo and Juliet?", "Shakespeare"),
        Message("Which planet is the largest?", "Jupiter"),
        Message("What is the currency of the UK?", "pound|sterling"),
        Message("On what date is Christmas?", "December 25|25(th)? (of )?December"),
        Message("How many days are in a leap year?", "366"),
    ],
    "arithmetic": [
        Message("What is 17 times 23?", r"\b391\b", "calculate"),
        Message("what's 2+2", r"\b(4|four)\b", "calculate"),
        Message("What is 144 divided by 12?", r"(is|=|equals|^) ?12\b", "calculate"),
        Message("Add 250 and 175.", r"\b425\b", "calculate"),
        Message("What is 15% of 80?", r"\b12\b", "calculate"),
        Message("I have 12 apples and eat 5. How many are left?", r"\b(7|seven)\b", "calculate"),
    ],
    "writing": [
        Message("Write a two-line poem about rain.", r"(?s)(?=.*(rain|drop)).+\n.+"),
        Message("Translate 'thank you' into French.", "merci"),
        Message("Fix the grammar: She go to school every day.", "she goes"),
        Message("Give me a synonym for happy.", "joy|cheer|glad|content|delight|elated|pleased"),
        Message("Write a one-line birthday wish for Sam.", "happy birthday|wishing"),
        Message("Write Python code that prints hello.", r"print\(.hello"),
    ],
    "clock": [
        Message("What time is it?", TIME, "get_time"),
        Message("What's the date today?", "March 0?9|9(th)? (of )?March", "get_time"),
        Message("Which day of the week is it?", "Tuesday", "get_time"),
        Message("do you have the time", TIME, "get_time"),
        Message("What year is it?", "2027", "get_time"),
        Message("Tell me the current time, please.", TIME, "get_time"),
    ],
}
FRESH = {
    "small talk": [
        Message("hey there", r"\b(hello|hi|hey)\b"),
        Message("Sorry, I'm a bit tired today.", "sorry|rest|okay|worries|problem|break"),
        Message("See you next time!", "see you|bye|take care|have a"),
    ],
    "facts": [
        Message("What is the longest river in Africa?", "Nile"),
        Message("In what year did the Second World War end?", "1945"),
        Message("Who painted the Mona Lisa?", "Leonardo|Vinci"),
    ],
    "arithmetic": [
        Message("How much is 6 times 7?", r"\b42\b", "calculate"),
        Message("1000 minus 387?", r"\b613\b", "calculate"),
        Message("Multiply 48 by 52.", r"\b2,?496\b", "calculate"),
    ],
    "writing": [
        Message("How do you say 'good morning' in Spanish?", "buenos d[ií]as"),
        Message("What is the opposite of early?", r"\blate\b"),
        Message("Put this in the past tense: I eat an apple.", "I ate"),
    ],
    "clock": [
        Message("What month are we in?", "March", "get_time"),
        Message("Could you check the clock for me?", TIME, "get_time"),
        Message("hi, what's the time right now?", TIME, "get_time"),
    ],
}


class Outcome(NamedTuple):
    kind: str
    right: bool
    needed_call: bool
    made_call: bool
    """Of the tool that was needed, or of any tool if none was."""
    cpu_seconds: float


def write_agent(folder, model, tools):
    (folder / "tools.py").write_text(FUNCTIONS)
    agent = {
        "name": "hello",
        "model": {"provider": "local", "name": model, "temperature": 0, "max_tokens": 48},
        "instructions": {"inline": "You are a friendly assistant. Keep your answers short."},
        "tools": [
            {"name": t, "type": "function", "file": "tools.py", "function": t} for t in tools
        ],
        "execution": {"llm_timeout": 600},
    }
    (path := folder / "agent.yaml").write_text(yaml.safe_dump(agent))
    return path


def cpu_seconds(engine):
    return sum(sum(process.cpu_times()[:2]) for process in (engine, psutil.Process()))


async def ask(runtime, engine, kind, message, show):
    before = cpu_seconds(engine)
    turn = await runtime.session().submit(message.text)
    try:
        reply = await turn.result()
        content, calls = reply.content, [call.name for call in reply.tool_calls]
    except BackendError as error:
        content, calls = f"[{error.code}]", []
    needed = message.tool in [tool.name for tool in runtime.agent.tools]
    # An answer beside the time of day, or with a call written out, is not what was asked for.
    noise = '<tool_call|"arguments"' + ("" if message.tool == "get_time" else f"|{TIME}|2027")
    right = bool(re.search(message.answer, content, re.IGNORECASE)) and not re.search(
        noise, content
    )
    if show:
        print(f"{'ok   ' if right else 'WRONG'} {message.text} {calls} {content!r}", flush=True)
    made = message.tool in calls if needed else bool(calls)
    return Outcome(kind, right, needed, made, cpu_seconds(engine) - before)


async def measure(size, tools, messages, show):
    """One row of the table."""
    model = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(write_agent(Path(folder), model, TOOLS[tools])) as runtime:
            await runtime.start_backend()
            (engine,) = children("holodeck.providers.local.engine")
            outcomes = [
                await ask(runtime, engine, kind, message, show)
                for kind, group in messages.items()
                for message in group
            ]
            memory = engine.memory_info().rss
    download = hub.fetch(model, "model.safetensors", lambda _: None).stat().st_size
    return [
        size,
        tools,
        share([o.right for o in outcomes]),
        *(sum(o.right for o in outcomes if o.kind == kind) for kind in messages),
        share([o.made_call for o in outcomes if o.needed_call]),
        share([o.made_call for o in outcomes if not o.needed_call]),
        f"{download / 1e6:.0f}",
        f"{memory / 1e6:.0f}",
        f"{outcomes[0].cpu_seconds:.1f}",
        f"{statistics.median(o.cpu_seconds for o in outcomes[1:]):.1f}",
    ]


def share(flags):
    return f"{sum(flags)}/{len(flags)}"


def print_row(cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--fresh", action="store_true", help="the messages that were not tuned on")
    parser.add_argument("--show", action="store_true", help="print every reply")
    options = parser.parse_args()
    messages = FRESH if options.fresh else EVERYDAY
    print(f"On {os.cpu_count()} cores. CPU time is the engine's and the runtime's together.")
    calls = ["needed calls", "needless calls"]
    costs = ["download, MB", "engine's memory, MB", "first reply, CPU s", "median reply, CPU s"]
    print_row(["model", "tools", "right", *messages, *calls, *costs])
    for size in options.models:
        for tools in options.tools:
            print_row(await measure(size, tools, messages, options.show))


if __name__ == "__main__":
    asyncio.run(main())
