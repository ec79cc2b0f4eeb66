"""Stores and exports that released versions wrote, which every later version must open whole.

The files in `released/` are named by their format's version. Add one for a new format, and never
write an old one again. Those of one version hold the same conversations: as an SQLite file, as an
export, as a NATS server's data folder, and from version 2 on as a dump of PostgreSQL. In the first
on NATS, the larger records lie in parts.
"""

import gzip
import shutil
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from holodeck import FileId, Runtime
from tests.support.nats import Nats

RELEASED = Path(__file__).with_name("released")
UPLOAD = FileId("01MAPMA9RFH2Q0C158QEPPK2D4")
TOOLS = """
def look(number: int):
    raise AssertionError("A stored call must not run again.")

def refund(number: int):
    return f"refunded {number}"
"""
KINDS = {
    1: ["db", "jsonl.gz", "nats.tar.gz"],
    2: ["db", "jsonl.gz", "nats.tar.gz", "postgres.sql.gz"],
}


def each_file(version):
    return pytest.mark.parametrize(
        ("version", "kind"), [(version, kind) for kind in KINDS[version]]
    )


@pytest.fixture
async def runtime(request, version, kind, write_agent, provider, tmp_path):
    store = tmp_path / "store.db"
    released = RELEASED / f"{version}.{kind}"
    path = write_agent(provider, functions=TOOLS, gated=["refund"])
    with ExitStack() as servers:
        if kind == "db":
            shutil.copy(released, store)
        elif kind == "nats.tar.gz":
            nats = Nats(tmp_path)
            with tarfile.open(released) as archive:
                archive.extractall(nats.servers[0].folder, filter="data")
            store = servers.enter_context(nats).url
        elif kind == "postgres.sql.gz":
            store = request.getfixturevalue("database")
            dump = gzip.decompress(released.read_bytes()).decode()
            request.getfixturevalue("shared_postgres").sql(dump, store)
        async with Runtime(path, store=store) as runtime:
            if kind == "jsonl.gz":
                await runtime.import_sessions(released)
            yield runtime


@each_file(1)
async def test_a_suspended_conversation_goes_on_with_all_that_it_knew(runtime, model, provider):
    session = runtime.session(provider)
    transcript = await session.transcript()
    repeat = await (await session.submit("again", request_id="first")).result()
    reply = await (await session.approve(transcript.pending[0].call_id)).result()

    assert [turn.status for turn in transcript.turns] == ["completed", "cancelled", "suspended"]
    assert [turn.message.content for turn in transcript.forks] == ["A typo"]
    assert (repeat.content, repeat.tokens_used.total_tokens) == ("Looking. It has shipped.", 36)
    assert reply.content == "The tool said: refunded 7"
    (request,) = model.requests
    assert request.texts("user")[1:] == ["Why so late?", "Refund it"]
    assert request.texts("tool") == ["order 7 has shipped", "refunded 7"]


@each_file(1)
@pytest.mark.parametrize("provider", ["openai"])
async def test_every_other_kind_of_record_reads_as_it_was_written(runtime, model):
    eventful = await runtime.session("eventful", owner="ann").transcript()
    notes, image = (await runtime.session("openai").transcript()).turns[0].message.files
    await runtime.session().send("Read it", files=[UPLOAD])

    failed, suspended, answered, interrupted = eventful.turns
    assert (eventful.title, failed.failure.code) == ("Refused", "backend_error")
    assert [call.status for call in suspended.replies[0].tool_calls] == ["error", "success"]
    assert (answered.message, answered.replies[0].content) == (None, "Done.")
    assert (interrupted.status, interrupted.replies[0].content) == ("interrupted", "Cut o")
    assert (notes.text, image.image) == ("Grüße", b"\x89PNG\r\n\x1a\n")
    assert "an upload" in model.requests[0].texts("user")[0]
    assert [info.id for info in (await runtime.sessions()).sessions][1:] == ["anthropic", "openai"]


@each_file(2)
async def test_reasoning_blobs_and_a_resumed_turn_read_as_written(runtime, model, provider):
    session = runtime.session(provider)
    transcript = await session.transcript()
    resumed = await (await session.submit("again", request_id="first")).result()
    reply = await (await session.approve(transcript.pending[0].call_id)).result()

    notes, image = transcript.turns[0].message.files
    assert (notes.text, image.image[:4]) == ("Grüße", b"\x89PNG")
    assert (resumed.content, resumed.reasoning) == ("Looking. It has shipped.", "I should look.")
    assert reply.content == "The tool said: refunded 7"
    (request,) = model.requests
    assert request.texts("tool") == ["order 7 has shipped", "refunded 7"]
    assert "Grüße" in request.texts("user")[0]
    assert "It is lo" not in str(request.body)

    await runtime.session().send("Read it", files=[FileId(notes.file_id)])
    assert "Grüße" in model.requests[-1].texts("user")[0]
    cut, left_open = (await runtime.session("eventful", owner="ann").transcript()).turns
    assert (cut.finish_reason, left_open.status) == ("length", "interrupted")


@pytest.mark.parametrize(("version", "kind", "provider"), [(2, "postgres.sql.gz", "openai")])
async def test_the_index_of_words_reads_as_written(runtime):
    found = await runtime.search_sessions("shipped")
    assert [info.id for info in found.sessions] == ["anthropic", "openai"]
