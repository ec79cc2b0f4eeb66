"""The official client for a model block whose provider speaks OpenAI's protocol."""

from urllib.parse import urlsplit

from httpx2 import Limits, Timeout
from openai import AsyncAzureOpenAI, AsyncOpenAI, DefaultAioHttpClient

from holodeck.config import Agent
from holodeck.config.schema import Model

AZURE_API_VERSION = "2024-10-21"
OLLAMA_PORT = 11434


def connect(model: Model, agent: Agent) -> AsyncOpenAI:
    """The caller closes it."""
    http = DefaultAioHttpClient(
        # The session cap bounds the connections. A pool limit would only make streams queue.
        limits=Limits(max_connections=0, keepalive_expiry=15),
        trust_env=model.provider != "local",
    )
    timeout = Timeout(agent.execution.llm_timeout, connect=10, pool=None)
    endpoint = (model.endpoint or "").rstrip("/")
    if model.provider == "azure_openai" and not endpoint.endswith("/v1"):
        return AsyncAzureOpenAI(
            azure_endpoint=endpoint.removesuffix("/openai"),
            api_key=model.api_key,
            api_version=model.api_version or AZURE_API_VERSION,
            http_client=http,
            timeout=timeout,
        )
    if model.provider == "ollama":
        endpoint = _ollama_url(endpoint or "127.0.0.1")
    return AsyncOpenAI(
        base_url=endpoint or "https://api.openai.com/v1",
        # Given no key, the client would send OPENAI_API_KEY to whichever server this is.
        api_key=model.api_key or "unused",
        http_client=http,
        timeout=timeout,
    )


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is often a bare host, with or without a port."""
    if "://" not in host:
        address = urlsplit(f"http://{host}")
        port = "" if address.port else f":{OLLAMA_PORT}"
        host = f"http://{address.netloc}{port}{address.path}"
    return f"{host.removesuffix('/v1')}/v1"
