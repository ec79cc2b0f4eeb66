"""Keeps Claude's transcript as one checkpoint a turn, and rebuilds it from the journal."""

import base64
import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from claude_agent_sdk import project_key_for_directory

from holodeck.backends.claude.permissions import Permissions
from holodeck.backends.protocols import Checkpoint, PastTurn
from holodeck.config import Agent, redact
from holodeck.messages.values import Attachment, Message, ToolResult, storable
from holodeck.providers.prompt import user_text

Entry = dict[str, Any]

# What belongs to one process, or repeats what the entry's message says.
_NOT_KEPT = {"parentUuid", "sessionId", "cwd", "gitBranch", "toolUseResult"}


class _Saved(msgspec.Struct, tag="claude", omit_defaults=True):
    """A checkpoint's content. With no entries, the turn is written again from the journal."""

    cost: float = 0.0
    entries: msgspec.Raw = msgspec.Raw(b"[]")


def _saved(turn: PastTurn) -> _Saved:
    try:
        return (
            msgspec.json.decode(turn.checkpoint.data, type=_Saved) if turn.checkpoint else _Saved()
        )
    except msgspec.DecodeError:  # another backend's
        return _Saved()


def spent(history: Sequence[PastTurn]) -> float:
    """What the conversation has cost so far, in US dollars."""
    return sum(_saved(turn).cost for turn in history)


def is_results(entry: Entry) -> bool:
    match entry:
        case {"message": {"content": [{"type": "tool_result"}, *_]}}:
            return True
    return False


def user_content(text: str, files: Sequence[Attachment] = (), context: str = "") -> list[Entry]:
    images = [
        {"type": "base64", "media_type": file.mime_type, "data": base64.b64encode(data).decode()}
        for file in files
        if (data := file.image) is not None
    ]
    blocks: list[Entry] = [{"type": "image", "source": source} for source in images]
    return blocks + _text_blocks(user_text(text, files, context))


def _text_blocks(text: str) -> list[Entry]:
    return [{"type": "text", "text": text}] if text.strip() else []


class Transcript:
    """The SDK's `SessionStore` for one subprocess."""

    def __init__(self, agent: Agent, permissions: Permissions) -> None:
        self.id = str(uuid.uuid4())
        self._agent, self._permissions = agent, permissions
        self._known: set[str] = set()
        self._new: list[Entry] = []

    def rebuild(
        self, history: Sequence[PastTurn], results: Mapping[str, ToolResult]
    ) -> list[Entry]:
        """The history's entries. `results` are those of the calls that have only just run."""
        entries: list[Entry] = []
        for turn in history:
            entries += msgspec.json.decode(_saved(turn).entries) or [
                entry for message in turn.messages for entry in self._written(message, results)
            ]
        return entries

    def write(self, entries: Sequence[Entry], folder: Path) -> None:
        """Put the entries, as one chain, where a subprocess that resumes `id` looks for them."""
        project = folder / "projects" / project_key_for_directory(self._permissions.folder)
        # Not `parents=True`: a cancel may have removed the folder, and it has to stay removed.
        for step in (project.parent, project):
            step.mkdir(exist_ok=True)
        now, parent = datetime.now(UTC).isoformat(), None
        with (project / f"{self.id}.jsonl").open("wb") as file:
            for index, entry in enumerate(entries):
                # A compaction starts the chain afresh, and may name entries from before it:
                # so an entry of our own gets the same id at every wake.
                if entry.get("subtype") == "compact_boundary":
                    parent = None
                own = {"uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, str(index))), "timestamp": now}
                line = {"parentUuid": parent} | own | entry | {"sessionId": self.id}
                file.write(msgspec.json.encode(line) + b"\n")
                parent = str(line["uuid"])
                self._known.add(parent)

    async def append(self, key: Mapping[str, Any], entries: Sequence[Entry]) -> None:
        if key.get("subpath"):  # a subagent's
            return
        for entry in entries:
            if "parentUuid" in entry and entry["uuid"] not in self._known:
                self._known.add(entry["uuid"])
                if entry.get("attachment", {}).get("type") != "prompt_snapshot":
                    self._new.append(self._kept(entry))

    async def load(self, key: Mapping[str, Any]) -> None:
        """The SDK asks this only for a transport of its own. `write` does the job here."""

    def checkpoint(self, cost: float, last_reply: str | None) -> Checkpoint:
        """The turn's entries if they reach as far as `last_reply`, and otherwise only its cost."""
        entries, self._new = self._new, []
        if not any(entry["uuid"] == last_reply for entry in entries):
            entries = []
        text = storable(json.dumps(entries, ensure_ascii=False, separators=(",", ":")))
        return Checkpoint(msgspec.Raw(msgspec.json.encode(_Saved(cost, msgspec.Raw(text)))))

    def _kept(self, entry: Entry) -> Entry:
        content = entry.get("message", {}).get("content")
        for block in content if isinstance(content, list) else ():
            # A command's output or a file's text may hold a key.
            if block["type"] == "tool_result" and isinstance(block.get("content"), str):
                block["content"] = redact(self._agent, block["content"])
        return {name: value for name, value in entry.items() if name not in _NOT_KEPT}

    def _written(self, message: Message, results: Mapping[str, ToolResult]) -> Iterator[Entry]:
        if message.role == "user":
            if content := user_content(message.content, message.files):
                yield _entry("user", content)
            return
        uses, outcomes = [], []
        for call in message.tool_calls:
            result = results.get(call.id) or ToolResult(
                call.id, call.result or "", call.status != "success"
            )
            # Another provider's ids may hold characters that Anthropic refuses.
            call_id = re.sub(r"[^\w-]", "_", call.id, flags=re.ASCII)
            name = self._permissions.wire_name(call.name)
            uses.append({"type": "tool_use", "id": call_id, "name": name, "input": call.arguments})
            outcomes.append(
                {
                    "type": "tool_result",
                    "tool_use_id": call_id,
                    "content": result.content or "(no output)",
                    "is_error": result.is_error,
                }
            )
        if content := _text_blocks(message.content) + uses:
            model = self._agent.model.name
            yield _entry("assistant", content, id=f"msg_{uuid.uuid4().hex}", model=model)
        if outcomes:
            yield _entry("user", outcomes)


def _entry(role: str, content: Sequence[Entry], **fields: str) -> Entry:
    return {"type": role, "message": {"role": role, "content": content, **fields}}
