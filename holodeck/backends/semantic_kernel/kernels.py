"""Copies of an embedder's kernel, which we may change, since theirs must stay as it is."""

from semantic_kernel import Kernel
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase

from holodeck.messages.errors import ConfigError


def working_copy(kernel: object) -> Kernel:
    """It shares the services, plugins and filters themselves, but not the lists of them."""
    if kernel is None:
        return Kernel()
    if not isinstance(kernel, Kernel):
        raise ConfigError(f"kernel must be a semantic_kernel.Kernel, not {type(kernel).__name__}.")
    # `Kernel.clone` would copy each filter deeply, and with it whatever a filter's object holds.
    return kernel.model_copy(
        update={
            "services": dict(kernel.services),
            "plugins": dict(kernel.plugins),
            "function_invocation_filters": [*kernel.function_invocation_filters],
            "auto_function_invocation_filters": [*kernel.auto_function_invocation_filters],
            "prompt_rendering_filters": [*kernel.prompt_rendering_filters],
        }
    )


def without_plugins(kernel: object) -> Kernel:
    return working_copy(kernel).model_copy(update={"plugins": {}})


def without_chat_services(kernel: object) -> Kernel:
    copy = working_copy(kernel)
    copy.services = {
        name: service
        for name, service in copy.services.items()
        if not isinstance(service, ChatCompletionClientBase)
    }
    return copy
