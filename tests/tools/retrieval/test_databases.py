"""`index: database`, on real servers: it ranks as the built-in index does, and is shared."""

import asyncio
import random
import re
import signal
import sys
from functools import partial

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from holodeck import Runtime, load_agent
from holodeck.checks import check_live
from holodeck.messages.errors import BackendInitError, ConfigError
from holodeck.system.startup import Startup
from holodeck.tools.retrieval.databases import chroma, chroma_lock
from holodeck.tools.retrieval.search import NOTHING_FOUND
from holodeck.tools.tool import ToolError
from tests.support.chroma import TOKEN, Chroma
from tests.support.model import Call
from tests.support.ports import free_port
from tests.support.postgres import PASSWORD, USER, PgBouncer, Postgres
from tests.support.programs import ROOT


def keys(provider, url):
    return {"index": "database", "database": {"provider": provider, "connection_string": url}}


@pytest.fixture(scope="module")
def chroma_server():
    with Chroma() as server:
        yield server


@pytest.fixture(params=["postgres", "chromadb"])
def in_database(request):
    """The keys of a tool whose index is in an empty database."""
    if request.param == "postgres":
        return keys("postgres", request.getfixturevalue("vector_database"))
    return keys("chromadb", request.getfixturevalue("chroma_server").new_database())


@pytest.fixture
def replica(start, in_database):
    return partial(start, **in_database)


@pytest.fixture
def pets(docs):
    (docs / "cats.md").write_text("cats purr")
    (docs / "dogs.md").write_text("dogs bark")


def scores(answer):
    return [float(score) for score in re.findall(r"score (-?[\d.]+)\)", answer)]


async def test_an_agent_answers_from_it_and_keeps_no_index_on_disk(
    write_agent, model, in_database, pets, tmp_path
):
    (tmp_path / "config.yaml").write_text(f"vectorstores: {{main: {in_database['database']}}}")
    tool = {"name": "kb", "type": "vectorstore", "source": "docs", "top_k": 1}
    model.reply(Call("kb_search", {"query": "dogs"}))
    path = write_agent(tools=[tool | {"index": "database", "database": "main"}])
    async with Runtime(path, store="memory") as runtime:
        reply = await runtime.session().send("Dogs?")
    assert [source.text for source in reply.sources] == ["dogs bark"]
    assert not (tmp_path / ".holodeck").exists()


async def test_it_ranks_as_the_built_in_index_does(start, replica, docs, model, monkeypatch):
    def embed(body):  # The scripted model's own vectors tie too often to have one right order.
        rows = [random.Random(text) for text in body["input"]]
        data = [{"embedding": [row.gauss(0, 1) for _ in range(24)]} for row in rows]
        return web.json_response({"data": data})

    monkeypatch.setattr(model, "_embed", embed)
    monkeypatch.setattr(chroma, "_PIECE", 100)
    chance, words = random.Random(0), [f"w{number}" for number in range(200)]
    for file in range(3):
        parts = (f"# Part {n}\n{' '.join(chance.choices(words, k=12))}\n" for n in range(100))
        (docs / f"{file}.md").write_text("".join(parts) + "# Twin\nthe same text\n")
    queries = ["Twin\nthe same text", *(" ".join(chance.choices(words, k=3)) for _ in range(5))]
    for settings in [
        {"type": "vectorstore", "chunk_size": 40, "top_k": 60},
        {"type": "hierarchical_document"},
        {"type": "hierarchical_document", "search_mode": "keyword"},
    ]:
        built_in = await start(**settings)
        writer, reader = await replica(**settings), await replica(**settings)
        for query in queries:
            assert await writer(query) == await reader(query) == await built_in(query)


async def test_only_what_changed_is_embedded_and_running_replicas_follow(
    replica, docs, pets, embedded
):
    running = await replica()
    assert embedded() == ["cats purr", "dogs bark"]
    await replica(startup=Startup(on_progress=pytest.fail))
    (docs / "cats.md").rename(docs / "kittens.md")
    (docs / "dogs.md").unlink()
    (docs / "cows.md").write_text("cows moo \u00e9")
    await replica()
    assert embedded() == ["cows moo \u00e9"]
    assert re.findall(r"\w+\.md", await running("cats")) == ["kittens.md", "cows.md"]

    (docs / "dogs.md").write_text("dogs bark")
    embedded()
    await replica()
    assert embedded() == ["dogs bark"]  # Its vector had gone with it.
    for file in docs.iterdir():
        file.unlink()
    await replica()
    assert await running("cats") == NOTHING_FOUND


async def test_replicas_that_start_at_once_embed_each_chunk_once(replica, pets, embedded):
    searches = await asyncio.gather(*(replica() for _ in range(5)), replica(name="other"))
    assert sorted(embedded()) == ["cats purr"] * 2 + ["dogs bark"] * 2
    assert len({await search("cats") for search in searches}) == 1


async def test_notices_reach_a_replica_that_read_nothing(replica, docs, caplog):
    (docs / "page.html").write_text("<p>Open</p><p hidden>Secret</p>")
    await replica()
    caplog.clear()
    await replica(startup=Startup(on_progress=pytest.fail))
    assert "kb: page.html has" in caplog.text


async def test_a_killed_update_does_not_show_and_the_next_goes_on_from_it(
    replica, in_database, docs, pets, embedded, tmp_path, monkeypatch
):
    running = await replica(top_k=1)
    (docs / "many.csv").write_text("text\n" + "".join(f"item{n} loud\n" for n in range(300)))
    script = f"""
import asyncio, os
from holodeck import knowledge, load_agent
def die(progress):
    progress.done == 256 and os.kill(os.getpid(), 9)
agent = load_agent({str(tmp_path)!r})
asyncio.run(knowledge.search(agent, "x", on_progress=die))
"""
    embedded()
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, cwd=ROOT)
    assert await process.wait() == -signal.SIGKILL
    before = embedded()
    assert (await running("text: loud loud dogs")).startswith("[1] dogs.md")

    monkeypatch.setattr(chroma_lock, "LEASE", 1)
    embedded()
    await replica()
    assert before + embedded() == [f"text: item{n} loud" for n in range(300)]
    assert (await running("text: loud loud dogs")).startswith("[1] many.csv")


async def test_another_model_has_an_index_of_its_own(replica, pets):
    old, new = await replica(), await replica(embedding_dimensions=64)
    assert scores(await old("dogs bark"))[0] == scores(await new("dogs bark"))[0] == 1


async def test_force_starts_afresh_and_half_an_index_is_never_searched(
    replica, pets, model, embedded, monkeypatch
):
    running, afresh = await replica(), Startup(force_ingest=True)
    with monkeypatch.context() as broken:
        broken.setattr(model, "_embed", lambda body: web.json_response({}, status=401))
        with pytest.raises(BackendInitError):
            await replica(startup=afresh)
    with pytest.raises(ToolError, match="being built afresh"):
        await running("dogs")
    embedded()
    await replica()
    assert embedded() == ["cats purr", "dogs bark"]
    assert (await running("dogs")).startswith("[1] dogs.md")


@pytest.mark.parametrize("kind", ["postgres", "chromadb"])
async def test_a_server_that_is_away_or_of_another_kind_is_an_error_at_start(
    start, pets, model, kind, shared_postgres, chroma_server
):
    login = f"postgresql://{USER}:{PASSWORD}" if kind == "postgres" else f"http://:{TOKEN}"
    other = chroma_server if kind == "postgres" else shared_postgres
    for port in (free_port(), other.port):
        with pytest.raises(BackendInitError, match=rf"kb: \w+ at 127.0.0.1:{port} is out") as error:
            await start(**keys(kind, f"{login}@127.0.0.1:{port}"))
        assert "dummy" not in str(error.value)
    with pytest.raises(ConfigError, match=f"connection_string of {kind}") as error:
        await start(**keys(kind, other.url))
    assert "dummy" not in str(error.value)
    assert model.embedded == []


async def test_a_live_check_tries_each_database(write_agent, pets, in_database):
    tool = {"type": "hierarchical_document", "source": "docs", "search_mode": "keyword"}
    away = keys("chromadb", f"http://:{TOKEN}@127.0.0.1:{free_port()}")
    tools = [tool | in_database | {"name": "here"}, tool | away | {"name": "away"}]
    _, [here], [gone] = (await check_live(load_agent(write_agent(tools=tools)))).values()
    assert (here.part, here.outcome, gone.outcome) == ("database", "works", "fails")
    assert "out of reach" in gone.explanation


@pytest.mark.parametrize("kind", ["postgres", "chromadb"])
async def test_searches_go_on_after_the_server_is_killed(start, pets, kind, vector_database):
    with Postgres() if kind == "postgres" else Chroma() as server:
        search = await start(**keys(kind, server.url))
        before = await search("dogs")
        server.kill()
        if kind == "chromadb":  # PostgreSQL's client waits for ten seconds first.
            with pytest.raises(ToolError, match="out of reach"):
                await search("dogs")
        server.start()
        assert await search("dogs") == before


@pytest.mark.parametrize(("length", "operators"), [(8, "vector"), (3072, "halfvec"), (4096, None)])
async def test_pgvector_searches_by_hnsw_where_it_can(
    start, pets, shared_postgres, vector_database, model, monkeypatch, caplog, length, operators
):
    def embed(body):
        rows = [[float("dogs" in text), *[0.001] * (length - 1)] for text in body["input"]]
        return web.json_response({"data": [{"embedding": row} for row in rows]})

    monkeypatch.setattr(model, "_embed", embed)
    sql = partial(shared_postgres.sql, url=vector_database)
    search = await start(**keys("postgres", vector_database))
    assert (await search("dogs")).startswith("[1] dogs.md (score 1.00)")
    if not operators:
        assert "no HNSW index for 4096 dimensions" in caplog.text
        return
    hnsw, definition = sql(
        "SELECT indexname, indexdef FROM pg_indexes WHERE indexdef ~ 'USING hnsw'"
    ).split("|")
    assert f"{operators}_ip_ops" in definition
    nearest = f"holodeck_index.{hnsw.removesuffix('_hnsw')}_nearest"
    rows_and_scans = sql(
        "BEGIN; SET LOCAL enable_seqscan = off;"
        f"SELECT count(*) FROM {nearest}(array_fill(1::real, ARRAY[{length}]), 5);"
        f"SELECT pg_stat_get_xact_numscans('holodeck_index.{hnsw}'::regclass); COMMIT"
    )
    assert rows_and_scans.split() == ["2", "1"]


async def test_pgvector_works_through_a_pooler_and_for_a_role_that_only_reads(
    start, pets, shared_postgres, vector_database, embedded
):
    name = vector_database.rpartition("/")[2]
    with PgBouncer(shared_postgres) as pooler:
        pooled = partial(start, **keys("postgres", pooler.url_of(name)))
        for search in await asyncio.gather(*(pooled() for _ in range(4))):
            assert (await search("dogs")).startswith("[1] dogs.md")
    assert embedded().count("dogs bark") == 1
    shared_postgres.sql(f"CREATE USER {name} PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
    search = await start(**keys("postgres", vector_database.replace(USER, name)))
    assert (await search("dogs")).startswith("[1] dogs.md")


@pytest.mark.parametrize(
    ("login", "header"), [(":dummy%2Ftoken", "Bearer dummy/token"), ("ann:pw", "Basic YW5uOnB3")]
)
async def test_chroma_is_sent_the_credentials_and_its_refusal_is_shown(start, login, header):
    async def refuse(request):
        sent.append(request.headers["Authorization"])
        return web.json_response({"error": "AuthError", "message": "Forbidden"}, status=403)

    sent = []
    async with RawTestServer(refuse) as server:
        with pytest.raises(BackendInitError, match="Forbidden"):
            await start(**keys("chromadb", f"http://{login}@127.0.0.1:{server.port}"))
    assert sent == [header]


async def test_chroma_keeps_nothing_of_old_editions(start, docs, pets, chroma_server):
    url = chroma_server.new_database()
    for sound in ("yap", "howl"):
        (docs / "dogs.md").write_text(sound)
        await start(**keys("chromadb", url))
    counts = {name[len("demo_kb_") + 12 :]: n for name, n in chroma_server.counts(url).items()}
    assert counts == {"": 2, "_files": 4}  # Two files, their list, and which list is current.


async def test_chromas_lock_outlasts_its_lease_while_its_holder_lives(chroma_server, monkeypatch):
    monkeypatch.setattr(chroma_lock, "LEASE", 1.5)
    client = chroma.Client(chroma_server.new_database(), "index", None)
    await client.connect()
    async with client.lock() as is_held:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.lock().__aenter__(), 2)
        assert await is_held()
    assert not await is_held()
    await client.close()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, r"database: is missing"),
        ({"database": "mian"}, r"config.yaml has no 'mian' .* Did you mean main"),
        ({"database": "main"}, r"provider: must be .*postgres.*, not 'qdrant'"),
        ({"database": {"provider": "chromadb"}}, r"connection_string: is missing"),
        ({"database": "postgresql://a:secret@db"}, r"database: is a URL\. [^@]*$"),
    ],
)
def test_a_database_that_cannot_serve_is_a_mistake_only_once_it_is_turned_on(
    write_agent, tmp_path, given, message
):
    main = {"provider": "qdrant", "connection_string": "x"}
    (tmp_path / "config.yaml").write_text(f"vectorstores: {{main: {main}}}")
    tool = {"name": "kb", "type": "vectorstore", "source": "docs"} | given
    for off in ({}, {"index": "builtin"}, {"index": "products"}):
        assert load_agent(write_agent(tools=[tool | off])).tools[0].database is None
    with pytest.raises(ConfigError, match=message):
        load_agent(write_agent(tools=[tool | {"index": "database"}]))


async def test_a_missing_client_names_its_extra(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "chromadb", None)
    with pytest.raises(BackendInitError, match="needs the 'chromadb' extra"):
        await start(**keys("chromadb", f"http://:{TOKEN}@127.0.0.1:{free_port()}"))
