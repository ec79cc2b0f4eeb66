"""Signs in to Azure with Microsoft Entra ID, for tenants that forbid keys."""

from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import AzureError
from azure.identity import aio as identity
from yarl import URL

from holodeck.config import Agent, redact
from holodeck.messages.errors import BackendInitError, ProviderSetupError

_SERVICE_PRINCIPAL = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")


class EntraTokens:
    """Tokens for one endpoint. azure-identity keeps each until it is about to expire."""

    def __init__(self, url: URL, agent: Agent) -> None:
        self._agent = agent
        try:
            self._credential = _credential(agent)
        except ValueError as error:
            raise BackendInitError(redact(agent, f"Entra ID cannot be set up: {error}")) from None
        self._token = identity.get_bearer_token_provider(self._credential, _scope(url))

    async def get(self) -> str:
        try:
            return await self._token()
        except AzureError as error:
            said = " ".join(redact(self._agent, str(error)).split())[:1000]
            raise ProviderSetupError(
                f"Entra ID gave no token. Run `az login`, or set {', '.join(_SERVICE_PRINCIPAL)}. "
                f"It said: {said}"
            ) from None

    async def close(self) -> None:
        await self._credential.close()


def _credential(agent: Agent) -> AsyncTokenCredential:
    """azure-identity reads the process's variables, and would miss those of the agent's .env."""
    variables = agent.environment
    tenant, client, secret = (variables.get(name) for name in _SERVICE_PRINCIPAL)
    authority = variables.get("AZURE_AUTHORITY_HOST")
    if tenant and client and secret:
        return identity.ClientSecretCredential(tenant, client, secret, authority=authority)
    return identity.DefaultAzureCredential(authority=authority, managed_identity_client_id=client)


def _scope(url: URL) -> str:
    if "/api/projects/" in url.path:
        return "https://ai.azure.com/.default"
    cloud = next((end for end in ("us", "cn") if (url.host or "").endswith(f".azure.{end}")), "com")
    return f"https://cognitiveservices.azure.{cloud}/.default"
