"""Keeps a provider's embeddings in a recording, and gives them again in a replay."""

import logging
from collections.abc import Awaitable, Callable

import numpy as np
from numpy.typing import NDArray

from holodeck.messages.errors import BackendInitError
from holodeck.recordings.vectors import Vectors

Embed = Callable[[list[str]], Awaitable[NDArray[np.float32]]]

logger = logging.getLogger(__name__)


def taped(vectors: Vectors, model: str, live: Embed | None) -> Embed:
    """Without `live`, a text that was not recorded gets a vector that is near to nothing."""
    kept = vectors.by_model.setdefault(model, {})

    async def embed(texts: list[str]) -> NDArray[np.float32]:
        keys = [vectors.key(text) for text in texts]
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in kept}
        if missing and live:
            rows = await live(list(missing.values()))
            kept.update(zip(missing, (row.astype("<f4").tobytes() for row in rows), strict=True))
        elif not kept:
            raise BackendInitError(f"The recording has no embeddings of {model}. Record again.")
        elif missing:
            logger.warning(
                "No embedding was recorded for %d of the texts, so they are not found by meaning. "
                "Record again to embed them.",
                len(missing),
            )
        nothing = bytes(len(next(iter(kept.values()))))
        return np.stack([np.frombuffer(kept.get(key, nothing), "<f4") for key in keys])

    return embed
