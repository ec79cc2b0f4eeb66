"""Tools that search an agent's documents, on an embedded index."""

from holodeck.tools.retrieval.search import open_tool

__all__ = ["open_tool"]
