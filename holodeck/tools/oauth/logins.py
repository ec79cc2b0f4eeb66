"""The file in which `holodeck login` leaves a tool's tokens, for every process of the agent."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from filelock import AsyncFileLock

from holodeck.config import Agent
from holodeck.config.secrets import keep_secret
from holodeck.config.tools import McpTool
from holodeck.messages.errors import BackendInitError
from holodeck.system import state_folder


class Login(msgspec.Struct, frozen=True, kw_only=True):
    """Tokens, and the client that they were issued to."""

    issuer: str
    access_token: str
    refresh_token: str | None = None
    client_id: str
    client_secret: str | None = None
    auth_method: str | None = None

    def __repr__(self) -> str:
        return f"Login(issuer={self.issuer!r})"


class LoginFile:
    """Named for the tool, its address and its client, so that an edit sends no token elsewhere."""

    def __init__(self, config: McpTool, agent: Agent) -> None:
        identity = msgspec.json.encode(
            [config.name, config.url, config.oauth and config.oauth.client_id]
        )
        name = hashlib.sha256(identity).hexdigest()[:32]
        self.path = agent.folder / state_folder.NAME / "logins" / f"{name}.json"
        self._agent_folder = agent.folder
        self._tool = config.name

    def read(self) -> Login | None:
        try:
            login = msgspec.json.decode(self.path.read_bytes(), type=Login)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError):
            raise BackendInitError(
                f"its login, {self.path}, cannot be read. Run `holodeck login {self._tool}`"
            ) from None
        keep_secret(login.access_token, login.refresh_token, login.client_secret)
        return login

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Held for each change. A refresh token that is used twice may end the whole login."""
        state_folder.create(self._agent_folder)
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        async with AsyncFileLock(self.path.with_suffix(".lock")):
            yield

    def write(self, login: Login) -> None:
        draft = self.path.with_suffix(".new")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(msgspec.json.encode(login))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
