"""The APIs that models speak: how each one's requests are written and its replies are read."""

from holodeck.providers.apis.base import Api
from holodeck.providers.apis.chat import ChatCompletions
from holodeck.providers.apis.ollama import Ollama
from holodeck.providers.apis.responses import Responses

APIS: dict[str, type[Api]] = {
    "chat_completions": ChatCompletions,
    "responses": Responses,
    "ollama": Ollama,
}
