"""Loads an agent file: joins it with the settings, the environment and the files that it names."""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from holodeck.config import environment, keys, schema
from holodeck.config.cases import Case
from holodeck.config.credentials import VARIABLES
from holodeck.config.document import Node, read_document
from holodeck.config.files import read_text
from holodeck.config.observability import Exporters, Observability
from holodeck.config.reader import INVALID, Reader, hint
from holodeck.config.section import Text
from holodeck.config.settings import Settings, read_settings
from holodeck.errors import ConfigError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Prepared = tuple[dict[str, Node], dict[str, Any]]

_MOST_SHOWN = 50
# Text between two rules is front matter only if it opens with a key, as YAML does.
_FRONT_MATTER = re.compile(
    r"\A\s*---[ \t]*\n(?:(?:[ \t]*(?:#.*)?\n)*[\w-]+:(?:.*\n)+?)?(?:---|\.\.\.)[ \t]*$", re.M
)


def load_agent(path: str | Path) -> schema.Agent:
    """The agent that the file describes. `ConfigError` lists all of its mistakes."""
    path = Path(path).expanduser()
    if path.is_dir():
        path /= "agent.yaml"
    mistakes: list[str] = []
    root = read_document(path, mistakes)
    if not root.entries:
        raise ConfigError(f"{path} describes no agent. It needs name, model and instructions.")
    folder = path.parent.resolve()
    reader = Reader(folder, environment.gather(folder))
    reader.mistakes = mistakes
    settings = read_settings(reader)
    reader.preparers = {
        schema.Agent: partial(_agent, settings),
        schema.Model: partial(_model, settings),
        schema.VectorstoreTool: partial(_retrieval_tool, settings),
        schema.HierarchicalTool: partial(_retrieval_tool, settings),
        schema.McpTool: _mcp_tool,
        schema.PromptTool: partial(_text_or_file, "template", "file"),
        schema.Subagent: partial(_text_or_file, "prompt", "prompt_file"),
        Observability: _observability,
        Exporters: _exporters,
    }
    agent: schema.Agent = reader.read(root, schema.Agent, "")
    for warning in _shown(reader.warnings):
        logger.warning("%s", warning)
    if reader.mistakes:
        raise ConfigError("\n".join(_shown(reader.mistakes)))
    if reader.ignored:
        names = ", ".join(dict.fromkeys(reader.ignored))
        logger.warning("%s: these keys have no effect in this runtime: %s.", path, names)
    return agent


def _shown(messages: list[str]) -> list[str]:
    """The messages in the order of their files and lines, without repeats or a flood."""

    def position(message: str) -> tuple[str, int]:
        place = re.match(r"(.*?):(\d+): ", message)
        return (place[1], int(place[2])) if place else (message, 0)

    unique = sorted(dict.fromkeys(messages), key=position)
    more = len(unique) - _MOST_SHOWN
    return unique[:_MOST_SHOWN] + ([f"And {more:,} more."] if more > 0 else [])


def _agent(settings: Settings, reader: Reader, node: Node, key: str) -> Prepared:
    entries = node.entries
    values: dict[str, Any] = {"folder": reader.folder, "environment": reader.variables}
    values["instructions"] = _instructions(reader, entries.pop("instructions", None), node)
    if response_format := entries.pop("response_format", None):
        values["response_format"] = _response_format(reader, response_format)
    if cases_file := entries.pop("test_cases_file", None):
        values["test_cases"] = _cases(reader, entries.pop("test_cases", None), cases_file)
    entries["execution"] = _execution(settings, reader, entries.get("execution", Node({}, "")))
    entries["tools"] = _tools(settings, reader, entries.get("tools", Node([], "")))
    return entries, values


def _from_file(reader: Reader, node: Node, key: str, read: Callable[[Path], T]) -> T | Any:
    path = reader.read(node, Path, key)
    try:
        return INVALID if path is INVALID else read(path)
    except ConfigError as error:
        return reader.reject(node, key, str(error))


def _prose(path: Path) -> str:
    text = _FRONT_MATTER.sub("", read_text(path), 1).strip()
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not text:
        raise ConfigError(f"{path} is empty.")
    return text


def _instructions(reader: Reader, node: Node | None, root: Node) -> Any:
    entries = node.entries if node else {}
    for name in entries.keys() - {"file", "inline"}:
        reader.unknown(entries[name], "instructions", name, ("file", "inline"))
    if ("file" in entries) == ("inline" in entries):
        advice = "give either `file: instructions.md` or `inline: Some text` under it."
        return reader.reject(node or root, "instructions", advice)
    if "file" in entries:
        return _from_file(reader, entries["file"], "instructions.file", _prose)
    return reader.read(entries["inline"], Text, "instructions.inline")


def _text_or_file(inline: str, file: str, reader: Reader, node: Node, key: str) -> Prepared:
    entries = node.entries
    if file not in entries:
        return entries, {}
    if inline in entries:
        reader.reject(entries.pop(inline), key, f"give either `{inline}` or `{file}`.")
    return entries, {inline: _from_file(reader, entries.pop(file), f"{key}.{file}", _prose)}


def _response_format(reader: Reader, node: Node) -> Any:
    if isinstance(node.value, str):
        read = partial(read_document, mistakes=reader.mistakes)
        if (node := _from_file(reader, node, "response_format", read)) is INVALID:
            return INVALID
    return reader.read(node, dict[str, Any], "response_format") or None


def _cases(reader: Reader, inline: Node | None, file: Node) -> Any:
    own = reader.read(inline, tuple[Case, ...], "test_cases") if inline else ()
    read = partial(read_document, mistakes=reader.mistakes)
    if (root := _from_file(reader, file, "test_cases_file", read)) is INVALID:
        return INVALID
    if isinstance(root.value, dict):
        root = root.value.get("test_cases", root)
    others = reader.read(root, tuple[Case, ...], "test_cases")
    return INVALID if INVALID in (own, others) else own + others


def _execution(settings: Settings, reader: Reader, node: Node) -> Node:
    if not isinstance(node.value, dict):
        return node
    from_variables = {
        name: Node(reader.variables[variable], variable, final=True)
        for name in schema.Execution.__struct_fields__
        if (variable := f"HOLODECK_{name.upper()}") in reader.variables
    }
    return Node(settings.execution | from_variables | node.entries, node.place)


def _tools(settings: Settings, reader: Reader, node: Node) -> Node:
    names = set()
    for index, tool in enumerate(node.items):
        if (name := reader.peek(tool.entries.get("name"))) and name in names:
            reader.reject(tool, f"tools[{index}].name", f"{name!r} is taken. Give each its own.")
        names.add(name)
    shared = [server for name, server in settings.mcp_servers.items() if name not in names]
    return Node(node.items + shared, node.place)


def _model(settings: Settings, reader: Reader, node: Node, key: str) -> Prepared:
    shared = settings.model(reader, reader.peek(node.entries.get("provider")))
    entries = shared | node.entries
    if "provider" in shared:  # The file may have named a block by its key.
        entries["provider"] = shared["provider"]
    provider = keys.loose(reader.peek(entries.get("provider")))
    standard = next(
        (names for name, names in VARIABLES.items() if keys.loose(name) == provider), {}
    )
    values: dict[str, Any] = {"unset_variables": {}}
    for name in ("api_key", "endpoint"):
        given = entries.get(name)
        if given and isinstance(given.value, dict | list):
            continue
        entries.pop(name, None)
        if given and (unset := reader.unset(given)):
            # No other key or address may stand in for the one that the file asks for.
            values["unset_variables"][name] = unset[0]
        else:
            fallback = reader.variables.get(standard.get(name, ""), "")
            values[name] = reader.peek(given) or fallback.strip() or None
    return entries, values


def _mcp_tool(reader: Reader, node: Node, key: str) -> Prepared:
    entries = node.entries
    if "url" in entries and "command" not in entries:
        entries.setdefault("transport", Node("http", node.place))
    if "env_file" not in entries:
        return entries, {}
    read = partial(environment.read_variables, above={}, below=reader.variables)
    below = _from_file(reader, entries["env_file"], f"{key}.env_file", read)
    above = reader.read(entries.pop("env", Node({}, "")), dict[str, str], f"{key}.env")
    return entries, {"env": INVALID if INVALID in (below, above) else below | above}


def _retrieval_tool(settings: Settings, reader: Reader, node: Node, key: str) -> Prepared:
    entries = node.entries
    if database := entries.pop("database", None):
        reader.ignored.append("database (the built-in index serves every retrieval tool)")
        if (name := reader.peek(database)) and name not in settings.vectorstores:
            reader.warnings.append(
                f"{database.place}: {key}.database: config.yaml has no {name!r} under "
                f"`vectorstores`.{hint(name, settings.vectorstores)}"
            )
    return entries, {}


def _observability(reader: Reader, node: Node, key: str) -> Prepared:
    entries = node.entries
    if "enabled" in entries and reader.read(entries["enabled"], bool, f"{key}.enabled") is True:
        return entries, {}
    # Nothing in a section that is off is needed.
    return {name: child for name, child in entries.items() if not reader.unset(child)}, {}


def _exporters(reader: Reader, node: Node, key: str) -> Prepared:
    entries = node.entries
    for name in Exporters.__struct_fields__:
        if name in entries and (unset := reader.unset(entries[name])):
            exporter = entries.pop(name)
            switch = exporter.entries.get("enabled", Node("true", ""))
            if reader.unset(switch) or reader.read(switch, bool, f"{key}.{name}.enabled"):
                reader.warnings.append(
                    f"{exporter.place}: {key}.{name}: is off, as {unset[0]} is not set."
                )
    return entries, {}
