"""A reverse proxy on loopback that signs users in with a cookie, and adds their bearer token."""

from contextlib import suppress

import aiohttp
from aiohttp import web

PREFIX = "/support/"
_PASSED_ON = ("Accept", "Content-Type", "Idempotency-Key", "Last-Event-ID")
_PASSED_BACK = ("Content-Type", "Content-Security-Policy", "Retry-After")
_FORM = "<form action=/login><label>User <input name=user></label></form>"


class SignInProxy:
    """Serves `target` under a prefix to the users in `tokens`. Any other gets `refusal`."""

    def __init__(self, target, tokens, refusal=302):
        self.tokens = tokens
        self._target = target
        self._refusal = refusal

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/login", self._login)
        app.router.add_route("*", PREFIX + "{path:.*}", self._forward)
        self._client = aiohttp.ClientSession()
        self._runner = web.AppRunner(app, shutdown_timeout=1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = self.origin + PREFIX
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._client.close()

    async def _login(self, request):
        if "user" not in request.query:
            return web.Response(text=_FORM, content_type="text/html")
        response = web.Response(status=302, headers={"Location": PREFIX})
        response.set_cookie("user", request.query["user"], httponly=True)
        return response

    async def _forward(self, request):
        if not (token := self.tokens.get(request.cookies.get("user"))):
            headers = {"Location": "/login", "Content-Type": "text/html"}
            return web.Response(status=self._refusal, headers=headers, text=_FORM)
        async with self._client.request(
            request.method,
            f"{self._target}/{request.raw_path.removeprefix(PREFIX)}",
            headers=_only(_PASSED_ON, request.headers) | {"Authorization": f"Bearer {token}"},
            data=await request.read() or None,
        ) as answer:
            response = web.StreamResponse(
                status=answer.status, headers=_only(_PASSED_BACK, answer.headers)
            )
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            return response


def _only(names, headers):
    return {name: headers[name] for name in names if name in headers}
