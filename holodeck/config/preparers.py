"""The sections whose struct differs from what is typed: they name files, or draw on settings."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from holodeck.config import environment, keys, schema
from holodeck.config.cases import Case
from holodeck.config.credentials import VARIABLES
from holodeck.config.document import Node, read_document
from holodeck.config.files import read_text
from holodeck.config.observability import Exporters, Observability
from holodeck.config.reader import INVALID, Preparer, Reader, hint
from holodeck.config.section import DEFAULT_LOCAL_MODEL, Text
from holodeck.config.settings import Settings
from holodeck.messages.errors import ConfigError

T = TypeVar("T")
Prepared = tuple[dict[str, Node], dict[str, Any]]

# Text between two rules is front matter only if it opens with a key, as YAML does.
_FRONT_MATTER = re.compile(
    r"\A\s*---[ \t]*\n(?:(?:[ \t]*(?:#.*)?\n)*[\w-]+:(?:.*\n)+?)?(?:---|\.\.\.)[ \t]*$", re.M
)


def preparers(settings: Settings) -> dict[type, Preparer]:
    return {
        schema.Agent: partial(_agent, settings),
        schema.Model: partial(_model, settings),
        schema.VectorstoreTool: partial(_retrieval_tool, settings),
        schema.HierarchicalTool: partial(_retrieval_tool, settings),
        schema.McpTool: _mcp_tool,
        schema.PromptTool: _prompt_tool,
        schema.FunctionTool: _function_tool,
        schema.Subagent: partial(_text_or_file, "prompt", "prompt_file"),
        Observability: _observability,
        Exporters: _exporters,
    }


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
    kinds = {keys.loose(reader.peek(tool.entries.get("type"))) for tool in entries["tools"].items}
    searches = kinds & {"vectorstore", "hierarchicaldocument"}
    if not searches and reader.unset(entries.get("embedding_provider", Node(None, ""))):
        del entries["embedding_provider"]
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


def _function_tool(reader: Reader, node: Node, key: str) -> Prepared:
    return _with_parameters(node.entries), {}


def _prompt_tool(reader: Reader, node: Node, key: str) -> Prepared:
    entries, values = _text_or_file("template", "file", reader, node, key)
    return _with_parameters(entries), values


def _with_parameters(entries: dict[str, Node]) -> dict[str, Node]:
    """Lets `parameters` be a whole object schema as well, and an argument a bare type."""
    node = entries.get("parameters")
    if node is None or not isinstance(node.value, dict):
        return entries
    arguments, required = node.value, None
    if "properties" in arguments and arguments.get("type", node).value == "object":
        required = [name.value for name in arguments.get("required", Node([], "")).items]
        arguments = arguments["properties"].entries
    schemas = {}
    for name, given in arguments.items():
        keywords = given.entries if isinstance(given.value, dict | None) else {"type": given}
        if required is not None and name not in required:
            keywords = {"required": Node("false", given.place, bare=True)} | keywords
        schemas[name] = Node(
            given.value | keywords if isinstance(given.value, dict) else keywords, given.place
        )
    return entries | {"parameters": Node(schemas, node.place)}


def _json_object(path: Path) -> Any:
    try:
        found = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path} is nested too deeply, or has too long a number.") from None
    if not isinstance(found, dict):
        raise ConfigError(f"{path} must hold a JSON object.")
    return found or None


def _response_format(reader: Reader, node: Node) -> Any:
    if reader.peek(node).lower().endswith(".json"):
        return _from_file(reader, node, "response_format", _json_object)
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
    typed = keys.loose(reader.peek(entries.get("provider")))
    if "provider" in shared and typed not in map(keys.loose, get_args(schema.Provider)):
        entries["provider"] = shared["provider"]  # The file named a block by its key.
    provider = keys.loose(reader.peek(entries.get("provider")))
    standard = next(
        (names for name, names in VARIABLES.items() if keys.loose(name) == provider), {}
    )
    values: dict[str, Any] = {"unset_variables": {}}
    if provider == "local" and "name" not in entries:
        values["name"] = "" if key == "embedding_provider" else DEFAULT_LOCAL_MODEL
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
