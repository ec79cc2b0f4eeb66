"""A real FastAPI app on loopback, which notes each request that reaches it."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Annotated

import pytest
import uvicorn
from fastapi import FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import RedirectResponse, StreamingResponse
from pydantic import BaseModel

from tests.attachments import samples


class Pet(BaseModel):
    name: str
    owner: str | None = "the shop"
    young: list["Pet"] = []


def shop(seen):
    app = FastAPI(generate_unique_id_function=lambda route: route.name)

    @app.get("/pets/{name}")
    def get_pet(
        name: str,
        tags: Annotated[list[str], Query()] = (),
        x_note: Annotated[str, Header()] = "",
        x_api_key: Annotated[str, Header()] = "",
    ):
        """Looks up a pet."""
        if name == "nobody":
            raise HTTPException(404, "No such pet")
        return {"name": name, "tags": tags, "note": x_note, "key": x_api_key}

    @app.get("/pets/{name}/records")
    def get_records(name: str): ...

    @app.post("/pets")
    def add_pet(pet: Pet, response: Response):
        response.set_cookie("visitor", "first")
        return pet

    @app.post("/visits", status_code=204)
    def book(day: Annotated[str, Form()], pets: Annotated[list[str], Form()]): ...

    @app.post("/notes")
    async def upload(title: Annotated[str, Form()], file: UploadFile):
        return [title, (await file.read()).decode()]

    @app.get("/photo")
    def photo(kind: str):
        return Response(samples.image(), media_type=kind)

    @app.api_route("/away", methods=["GET", "POST"], include_in_schema=False)
    @app.post("/go")
    def go(to: str, status: int = 307):
        return RedirectResponse(to, status)

    @app.get("/endless")
    def endless():
        return StreamingResponse((b"x" * 65536 for _ in range(2000)), media_type="text/plain")

    @app.put("/stall")
    async def stall(request: Request):
        while (await request.receive())["type"] != "http.disconnect":
            pass

    @app.get("/private.json", include_in_schema=False)
    def private(x_api_key: Annotated[str, Header()] = ""):
        return app.openapi() if x_api_key else Response(status_code=401)

    @app.get("/elsewhere.json", include_in_schema=False)
    def elsewhere(server: str):
        return app.openapi() | {"servers": [{"url": server}]}

    async def noting(scope, receive, send):
        target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        seen.append(request := SimpleNamespace(target=target, headers=headers, body=b""))

        async def noted():
            request.body += (message := await receive()).get("body", b"")
            return message

        if scope["path"].startswith("/any"):
            await Request(scope, noted).body()
            await Response("ok")(scope, noted, send)
        elif scope["path"].startswith("/answer"):
            asked = dict(Request(scope).query_params)
            status, body = int(asked.pop("status")), asked.pop("body", "").encode("latin-1")
            await Response(body, status, asked)(scope, noted, send)
        else:
            await app(scope, noted, send)

    return noting


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        api = SimpleNamespace(url=f"http://127.0.0.1:{listening.getsockname()[1]}", seen=[])
        server = uvicorn.Server(uvicorn.Config(shop(api.seen), lifespan="off", log_config=None))
        thread = threading.Thread(target=asyncio.run, args=(server.serve([listening]),))
        thread.start()
        try:
            yield api
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def _servers():
    with serving() as first, serving() as second:
        yield first, second


@pytest.fixture
def api(_servers):
    """Under `/any` it takes every request, and `/answer` answers as its query says."""
    _servers[0].seen.clear()
    return _servers[0]


@pytest.fixture
def stranger(_servers):
    """The same app on another origin."""
    _servers[1].seen.clear()
    return _servers[1]
