"""The backend for every provider but Anthropic, on Semantic Kernel."""

from holodeck.backends.semantic_kernel.handlebars import import_without_handlebars

import_without_handlebars()

from holodeck.backends.semantic_kernel.backend import Backend  # noqa: E402

__all__ = ["Backend"]
