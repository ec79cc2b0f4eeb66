"""What somebody without a key can make the server hold, wait for or tell."""

import socket

import pytest

from tests.http.client import CHAT
from tests.support.model import Hold

pytestmark = pytest.mark.slow

GET = b"GET /ready HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()


def answer(api, sent):
    """All that the server says before it closes the connection."""
    with socket.create_connection(("127.0.0.1", api.base_url.port), timeout=60) as connection:
        connection.sendall(sent)
        with connection.makefile("rb") as received:
            return received.read()


def test_a_head_is_refused_at_64_kb(serve, write_agent):
    api = serve(write_agent())
    closing = GET + b"Connection: close\r\nX: "
    room = (64 << 10) - len(closing) - 4
    for sent, status in [
        (closing + b"a" * room + b"\r\n\r\n", 200),
        (closing + b"a" * (room + 1) + b"\r\n\r\n", 431),
        (closing + b"a" * (40 << 20), 431),
        (GET + b"X: a\r\n" * 20_000, 431),
        (b"GET /" + b"a" * (40 << 20), 414),
    ]:
        assert answer(api, sent).startswith(b"HTTP/1.1 %d " % status)
    assert answer(api, CHUNKED + b"0\r\nTrailer: ".ljust((128 << 10) - len(CHUNKED), b"a")) == b""
    assert api.post("/files", files={"file": ("a.txt", b"a " * 200_000)}).status_code == 200


def test_a_connection_without_a_whole_head_is_closed_but_a_slow_reply_is_not(
    serve, write_agent, model, monkeypatch
):
    api = serve(write_agent())
    model.reply(hold := Hold(), "At last.")
    monkeypatch.setattr("transports.http.server.connection.HEAD_SECONDS", 0.5)
    with api.streaming("Hi") as stream:
        hold.reached.wait()
        assert [answer(api, sent) for sent in (b"", b"\r\n", GET + b"X: ha")] == [b""] * 3
        with socket.create_connection(("127.0.0.1", api.base_url.port), timeout=60) as used:
            used.sendall(GET + b"\r\n")
            with used.makefile("rb") as received:
                assert received.readline().startswith(b"HTTP/1.1 200")
                used.sendall(GET)
                assert received.read().endswith(b'{"ready":true}')
        hold.release.set()
        assert list(stream)[-1].data["status"] == "completed"
