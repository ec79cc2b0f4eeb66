"""Tells from a test's code whether it starts another program, which is what makes a test slow.

No list of tests is kept. The words that a test uses are gathered from its parameters, its own code
and its fixtures', and from the functions and classes under `tests/` that those name in turn.
A test with a timeout of its own is slow too, and so is a Hypothesis state machine.
"""

import inspect
import sys
from functools import cache
from types import CodeType

SLOW_WORDS = {
    "HOLODECK",  # The command: through pipes, on a terminal or serving.
    "program",  # Whatever `programs.program` finds: a browser, NATS, npm.
    "executable",  # Another Python, such as an MCP server.
    "subprocess",
    "create_subprocess_exec",
}
SLOW_CHOICES = {"anthropic", "chromadb", "local", "mcp", "nats", "pgbouncer", "postgres"}
"""The providers, the kind of tool and the store that run as a program of their own."""
CONVERTED = (".docx", ".pdf", ".pptx", ".xlsx")
"""Files that a worker process reads."""


def is_slow(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    values = {value for value in parameters.values() if isinstance(value, str)}
    words = {value for value in values if value in SLOW_CHOICES or value.endswith(CONVERTED)}
    for name, function in [("provider", item.function), *_fixtures(item)]:
        # Code that takes a parameter may name every choice, and the parameter has decided.
        words |= _words(function) - (SLOW_CHOICES if name in parameters else set())
    return bool(
        words & (SLOW_WORDS | SLOW_CHOICES)
        or any(word.endswith(CONVERTED) for word in words)
        or item.get_closest_marker("timeout")
        or hasattr(item.function, "_hypothesis_state_machine_class")
    )


def _fixtures(item):
    for name, definitions in item._fixtureinfo.name2fixturedefs.items():
        if _is_ours(function := definitions[-1].func):
            yield name, function


@cache
def _words(start):
    words, seen, waiting = set(), {start}, [start]
    while waiting:
        thing = waiting.pop()
        if inspect.isclass(thing):
            named = list(vars(thing).values())
        else:
            # Hypothesis wraps a test in code of its own.
            function = thing.hypothesis.inner_test if hasattr(thing, "hypothesis") else thing
            function = inspect.unwrap(function)
            words |= (used := set(_words_in(function.__code__)))
            named = [function.__globals__.get(word) for word in used]
            if sys.executable in str([each for each in named if isinstance(each, dict | list)]):
                words.add("executable")
        new = {each for each in named if _is_ours(each)} - seen
        seen |= new
        waiting += new
    return words


def _words_in(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        elif isinstance(constant, str):
            yield constant


def _is_ours(thing):
    is_code = inspect.isfunction(thing) or inspect.isclass(thing)
    return is_code and thing.__module__.startswith("tests.")
