"""A document is converted once, and only for a client that still waits."""

import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from holodeck.attachments import converter
from tests.attachments import samples
from tests.http.client import CHAT, encoded, run_input, user
from tests.support.waiting import block_until

pytestmark = pytest.mark.slow

PRICES = Path(__file__).parents[1] / "attachments/documents/prices.xlsx"


@pytest.fixture
def workers(monkeypatch):
    """Each worker that is started. One that is given a file that ends in `stall` never answers."""
    started, ask = [], converter._ask

    async def watched(process, job):
        started.append(process)
        if job.data.endswith(b"stall"):
            await process.wait()
        return await ask(process, job)

    monkeypatch.setattr(converter, "_ask", watched)
    return started


def with_file(data, name="a.pdf"):
    file = {"filename": name, "file_data": f"data:application/pdf;base64,{encoded(data)}"}
    return {"role": "user", "content": [{"type": "file", "file": file}]}


def test_a_history_that_is_sent_again_is_converted_once(serve, write_agent, model, workers):
    api, messages = serve(write_agent()), [with_file(PRICES.read_bytes(), "prices.xlsx")]
    for _ in range(3):
        reply = api.post("/v1/chat/completions", json={"messages": messages}).json()
        messages += [reply["choices"][0]["message"], {"role": "user", "content": "And?"}]
    assert len(workers) == 1
    text = next(m["text"] for m in model.requests[-1].messages if m["role"] == "user")
    assert "7.5%" in text
    assert "[Notice: prices.xlsx has hidden sheets, which were left out: Costs.]" in text
    assert "Lowest price" not in text


def test_uploads_are_dropped_with_their_clients(serve, write_agent, workers):
    api, data = serve(write_agent(execution={"file_timeout": 900})), b"%PDF-1.7 stall"
    source = {"type": "data", "value": encoded(data), "mimeType": "application/pdf"}
    requests = [
        ("/files", {"files": {"file": ("a.pdf", data)}}),
        (f"{CHAT}/multipart", {"data": {"message": "Read"}, "files": {"files": ("a.pdf", data)}}),
        ("/v1/chat/completions", {"json": {"messages": [with_file(data)]}}),
        ("/awp", {"json": run_input(user("1", [{"type": "document", "source": source}]))}),
    ]
    address = urlsplit(api.url)
    for path, body in requests:
        request, before = httpx.Request("POST", api.url + path, **body), len(workers)
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with ExitStack() as clients:
            for _ in range(3):  # Two are converted, and one waits.
                client = socket.create_connection((address.hostname, address.port))
                clients.enter_context(client)
                client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + request.read())
            block_until(lambda before=before: len(workers) >= before + 2)
        block_until(lambda: all(worker.returncode is not None for worker in workers))

    small = api.post("/files", files={"file": ("small.docx", samples.docx("Small"))})
    assert small.is_success, small.text
    assert api.get("/sessions").json()["sessions"] == []
