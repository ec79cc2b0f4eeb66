"""OpenAPI tools: each operation of a REST API, as its spec describes it."""

from holodeck.tools.openapi.loading import check_spec, open_tools

__all__ = ["check_spec", "open_tools"]
