"""How a message's documents and a client's context are put to a model, on either backend."""

import json
import re
from collections.abc import Sequence

from holodeck.messages.values import Attachment

_FRAME_TAG = re.compile(r"<(?=[\s/]*+(?:document|context)(?![\w-]))", re.IGNORECASE)


def user_text(message: str, files: Sequence[Attachment] = (), context: str = "") -> str:
    """The message, after what came with it. With nothing else it is exactly the message."""
    parts = [f"<context>\n{_inert(context)}\n</context>"] if context else []
    parts += [
        f"<document {_names(file)}>\n{_inert(file.text)}{_place(file)}\n</document>"
        for file in files
        if file.image is None
    ]
    return "\n\n".join([*parts, message] if message else parts)


def _inert(text: str) -> str:
    """The text can neither close its frame nor open another. Other markup stays as it is."""
    return _FRAME_TAG.sub("&lt;", text)


def _place(file: Attachment) -> str:
    return f"\n[It lies in the workspace as {_quoted(file.path)}.]" if file.is_preview else ""


def _names(file: Attachment) -> str:
    """Tools know the file by its path in the workspace, which is nearly always its name."""
    path = f" path={_quoted(file.path)}" if file.path not in ("", file.name) else ""
    return f"name={_quoted(file.name)}{path}"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False).replace("<", "&lt;").replace(">", "&gt;")
