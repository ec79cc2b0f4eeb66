"""Reads the `config.yaml` files, which fill in what an agent file leaves out."""

from msgspec import Struct

from holodeck.config.document import Node, read_document
from holodeck.config.environment import user_folder
from holodeck.config.keys import loose
from holodeck.config.limits import limits_in
from holodeck.config.reader import Reader

_SECTIONS = ("providers", "vectorstores", "execution", "mcp_servers")


class Settings(Struct):
    """What the settings files say, the nearer one over the user's own."""

    providers: list[dict[str, Node]] = []
    """Each file's model blocks, the user's own first."""
    vectorstores: dict[str, Node] = {}
    execution: dict[str, Node] = {}
    mcp_servers: dict[str, Node] = {}

    def model(self, reader: Reader, provider: str, name: str) -> dict[str, Node]:
        """What the files say of a provider, which is a block's key or else its `provider`.

        A `price` is that of the model which its block names, and goes to no other `name`.
        """
        found: dict[str, Node] = {}
        prices: dict[str, Node] = {}
        for blocks in self.providers:
            by_key = (block for key, block in blocks.items() if loose(key) == loose(provider))
            by_provider = (
                block
                for block in blocks.values()
                if loose(reader.peek(block.entries.get("provider"))) == loose(provider)
            )
            if block := next(by_key, None) or next(by_provider, None):
                found |= block.entries
                if price := found.pop("price", None):
                    prices[reader.peek(found.get("name"))] = price
        if nameless := prices.pop("", None):
            reader.warn(nameless, "price", "is ignored. Give the model's `name` beside it.")
        price = prices.get(name or reader.peek(found.get("name")))
        return found | {"price": price} if price else found


def read_settings(reader: Reader) -> Settings:
    settings = Settings()
    for folder in dict.fromkeys([user_folder(), reader.folder]):
        paths = [
            path for name in ("config.yaml", "config.yml") if (path := folder / name).is_file()
        ]
        if len(paths) > 1:
            reader.warnings.append(f"{paths[1]} is ignored, as {paths[0].name} lies beside it.")
        if paths:
            _add(settings, reader, read_document(paths[0], reader.mistakes))
    return settings


def _add(settings: Settings, reader: Reader, root: Node) -> None:
    if not isinstance(root.value, dict | None):
        reader.reject(root, "settings", f"must be sections: {', '.join(_SECTIONS)}.")
    for name, node in root.entries.items():
        if name not in _SECTIONS:
            reader.unknown(node, "", name, _SECTIONS)
        elif name == "mcp_servers":
            for server in node.items:
                entries = {"type": Node("mcp", server.place)} | server.entries
                settings.mcp_servers[reader.peek(entries.get("name"))] = Node(entries, server.place)
        elif not isinstance(node.value, dict):
            reader.reject(node, name, "must be keys with values.")
        elif name == "providers":
            settings.providers.append(node.entries)
        elif name == "vectorstores":
            settings.vectorstores.update(node.entries)
        else:
            settings.execution |= node.entries
    reject_misplaced_limits(reader, root)


def reject_misplaced_limits(reader: Reader, root: Node) -> None:
    """For a file that has been read. What the reader has refused is not refused twice."""
    for node, key in limits_in(root, "") if not reader.mistakes else ():
        reader.reject(node, key, "restricts nothing here. Put it in the agent file, not indented.")
