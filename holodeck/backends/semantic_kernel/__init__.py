"""The backend for OpenAI, Azure OpenAI, Ollama and the local model, on Semantic Kernel."""

from holodeck.backends.semantic_kernel.backend import Backend

__all__ = ["Backend"]
