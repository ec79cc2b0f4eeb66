"""Makes a retrieval tool: it ranks chunks for a query, and shows the best with their sources."""

import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Any

from holodeck.config.schema import Agent, HierarchicalTool, VectorstoreTool
from holodeck.messages.errors import BackendError
from holodeck.messages.values import storable
from holodeck.system.startup import Startup
from holodeck.tools.retrieval.embedders import Vectors, open_embedder
from holodeck.tools.retrieval.index import Index, Ranking
from holodeck.tools.retrieval.ingestion import Ingestion
from holodeck.tools.retrieval.sources import Config
from holodeck.tools.tool import Tool, ToolError

MAX_QUERY_CHARACTERS = 4000
NOTHING_FOUND = "Nothing relevant was found."
_CANDIDATES = 100
"""How deep each ranking is read, at the least, before they are fused."""
_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "What to look for"}},
    "required": ["query"],
}


async def open_tool(
    config: Config, agent: Agent, startup: Startup, exit_stack: AsyncExitStack
) -> Tool:
    """The tool `{name}_search`, with its index up to date."""
    embedder = None
    if isinstance(config, VectorstoreTool):
        name, dimensions = config.embedding_model, config.embedding_dimensions
        embedder = await open_embedder(name, dimensions, agent, startup, exit_stack)
    elif _weights(config)[0]:
        embedder = await open_embedder(None, None, agent, startup, exit_stack)
    ingestion = Ingestion(config, embedder, agent, startup)
    index = await ingestion.open(exit_stack)

    async def search(arguments: dict[str, Any]) -> str:
        query = arguments.get("query")
        if not isinstance(query, str) or not query.strip():
            raise ToolError("`query` must be a text that says what to look for.")
        query = unicodedata.normalize("NFC", storable(query.strip()[:MAX_QUERY_CHARACTERS]))
        if not index.size:
            return NOTHING_FOUND
        try:
            vector = (await embedder.embed([query]))[0] if embedder else None
            return await ingestion.run(_answer, index, config, query, vector)
        except BackendError as error:
            raise ToolError(str(error)) from None
        except sqlite3.Error as error:
            raise ToolError(f"The index needs rebuilding with --force-ingest: {error}.") from None

    description = config.description or f"Searches {config.name}"
    return Tool(f"{config.name}_search", description, _PARAMETERS, search)


def _answer(index: Index, config: Config, query: str, vector: Vectors | None) -> str:
    def nearest(count: int) -> Ranking:
        return [] if vector is None else index.nearest(vector, count)

    if isinstance(config, VectorstoreTool):
        ranking, least = nearest(config.top_k), config.min_similarity_score
    else:
        depth, weights = max(config.top_k, _CANDIDATES), _weights(config)
        rankings = nearest(depth), index.matching(query, depth) if weights[1] else []
        ranking = _fuse(zip(rankings, weights, strict=True), config.rrf_k)[: config.top_k]
        least = config.min_score
    # A perfect score may fall a rounding error short of 1.
    kept = [(id, score) for id, score in ranking if least is None or score >= least - 1e-6]
    results = [
        f"[{number}] {' > '.join(filter(None, (file, place)))} (score {score:.2f})\n{text}"
        for number, (file, place, text, score) in enumerate(index.show(kept), 1)
    ]
    return "\n\n".join(results) or NOTHING_FOUND


def _weights(config: HierarchicalTool) -> tuple[float, float]:
    """The shares of meaning and of keywords in the fused score."""
    if config.search_mode != "hybrid":
        return (1, 0) if config.search_mode == "semantic" else (0, 1)
    total = config.semantic_weight + config.keyword_weight
    return (config.semantic_weight / total, config.keyword_weight / total) if total else (0.5, 0.5)


def _fuse(weighted: Iterable[tuple[Ranking, float]], k: int) -> Ranking:
    """Reciprocal rank fusion, scaled so that first in every ranking is 1."""
    scores: defaultdict[int, float] = defaultdict(float)
    for ranking, weight in weighted:
        for rank, (id, _) in enumerate(ranking, 1):
            scores[id] += weight * (k + 1) / (k + rank)
    return sorted(scores.items(), key=lambda scored: -scored[1])
