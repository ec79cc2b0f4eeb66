"""The backend for every provider but Anthropic, on Semantic Kernel."""

from holodeck.backends.semantic_kernel.slow_imports import import_kernel

import_kernel()

from holodeck.backends.semantic_kernel.backend import Backend  # noqa: E402

__all__ = ["Backend"]
