"""The child process that runs llama.cpp's OpenAI-compatible server."""

import os
import sys
from pathlib import Path

import xllamacpp  # type: ignore[import-untyped]

from holodeck.messages.errors import BackendInitError
from holodeck.providers.local import child, picker, weights

SMOLLM2_CONTEXT = 8192

_servers: list[object] = []
"""A server stops when nothing refers to it."""


def _serve(report: child.Report, name: str, folder: str, api_key: str, context_window: str) -> str:
    path = weights.locate(name, Path(folder), report)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise BackendInitError(f"{path} is not a GGUF file")

    settings = xllamacpp.CommonParams()
    settings.model.path, settings.model_alias = str(path), {name}
    settings.hostnames, settings.port, settings.api_keys = ["127.0.0.1"], 0, [api_key]
    settings.ui = settings.endpoint_slots = False
    settings.verbosity = 1  # Errors alone.
    settings.n_ctx = int(context_window)
    settings.n_batch = 128  # A closed request is noticed between batches.
    settings.cache_ram_mib = 512  # For the prompts of the conversations that are not running.
    settings.sse_ping_interval = 5  # Reading a long prompt is no silence to time out on.
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = _threads()
    if is_smollm2 := weights.FAMILY in path.name.lower():
        if int(context_window) > SMOLLM2_CONTEXT:
            raise BackendInitError(f"its model.context_window can be at most {SMOLLM2_CONTEXT}")
        settings.chat_template = Path(__file__).with_name("smollm2.jinja").read_text("utf-8")
        # Defaults, which a request overrides. So small a model strays, and may never stop.
        settings.sampling.temp, settings.n_predict = 0.1, 1024
        # Each pick sets the conversation aside. A full context is about as large as the weights.
        settings.cache_ram_mib = max(settings.cache_ram_mib, path.stat().st_size >> 20)

    try:
        _servers.append(server := xllamacpp.Server(settings))
    except RuntimeError:
        raise BackendInitError(
            f"{path} is damaged, or too large for the memory, or of a kind that llama.cpp lacks"
        ) from None
    address = str(server.listening_address)
    return picker.start(address) if is_smollm2 else address


def _threads() -> int:
    """The threads wait for each other, so one that has to share its core stalls them all."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores // 2, 8))


if __name__ == "__main__":
    child.run(_serve)
