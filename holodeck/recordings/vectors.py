"""The embeddings that a provider gave, which all the cases of a recording share."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Vectors:
    """Each is a row of 32-bit floats, under its model's name and its text's hash."""

    scratch: Path
    """For the run's own indexes. The agent's would hide texts that it has embedded before."""
    by_model: dict[str, dict[str, bytes]] = field(default_factory=dict)

    @staticmethod
    def key(text: str) -> str:
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
