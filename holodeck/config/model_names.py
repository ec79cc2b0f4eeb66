"""The models that starter files, examples and the manual name. When one retires, change it here."""

from typing import Literal

Provider = Literal["openai", "azure_openai", "google", "ollama", "anthropic", "local"]

CURRENT_MODELS: dict[Provider, str] = {
    "openai": "gpt-6.1-terra",
    "azure_openai": "gpt-6.1-terra",
    "anthropic": "claude-sonnet-5-5",
    "google": "gemini-3.8-flash",
    "ollama": "qwen3",
    "local": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
"""For each provider, a model that calls tools well and is not its dearest."""

EMBEDDING_MODELS: dict[Provider, str] = {
    "openai": "text-embedding-3-small",
    "azure_openai": "text-embedding-3-small",
    "google": "gemini-embedding-001",
    "ollama": "nomic-embed-text",
    "local": "Xenova/all-MiniLM-L6-v2",
}
"""What embeds documents when the agent file names no model for it."""
