"""How a message's documents and a client's context are put to a model, on either backend."""

import json
from collections.abc import Sequence

from holodeck.messages.values import Attachment


def user_text(message: str, files: Sequence[Attachment] = (), context: str = "") -> str:
    """The message, after what came with it. With nothing else it is exactly the message."""
    parts = [f"<context>\n{context}\n</context>"] if context else []
    parts += [
        f"<document name={json.dumps(file.name, ensure_ascii=False)}>\n{file.text}\n</document>"
        for file in files
        if file.image is None
    ]
    return "\n\n".join([*parts, message] if message else parts)
