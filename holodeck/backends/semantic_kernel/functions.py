"""Puts the agent's tools in the kernel as functions, and lists all that the model may call."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from semantic_kernel import Kernel
from semantic_kernel.connectors.ai.function_calling_utils import (
    kernel_function_metadata_to_function_call_format,
)
from semantic_kernel.filters import FilterTypes, FunctionInvocationContext
from semantic_kernel.functions import (
    FunctionResult,
    KernelArguments,
    KernelFunction,
    KernelFunctionMetadata,
    KernelParameterMetadata,
    KernelPlugin,
)

from holodeck.messages.errors import ConfigError
from holodeck.messages.values import ToolCall, ToolResult
from holodeck.providers.apis.schemas import self_contained
from holodeck.providers.protocol import OfferedTool
from holodeck.tools.tool import Tool

PLUGIN = "holodeck_tools"
_LONGEST_NAME = 64

# Semantic Kernel completes this class only when it first invokes a function itself.
FunctionInvocationContext.model_rebuild()


@dataclass(slots=True)
class Running:
    """A call of the model's that is under way, and its tool's own result once there is one."""

    call: ToolCall
    result: ToolResult | None = None


RUNNING: ContextVar[Running | None] = ContextVar("running", default=None)


class ToolFunction(KernelFunction):
    """One of the agent's tools, as a function of the kernel."""

    tool: Tool

    async def invoke(
        self,
        kernel: Kernel,
        arguments: KernelArguments | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> FunctionResult | None:
        """As the base class does, less its span, which would double the runtime's own."""
        arguments = arguments or KernelArguments(**kwargs)
        context = FunctionInvocationContext(function=self, kernel=kernel, arguments=arguments)
        await kernel.construct_call_stack(FilterTypes.FUNCTION_INVOCATION, self._invoke_internal)(
            context
        )
        return context.result

    async def _invoke_internal(self, context: FunctionInvocationContext) -> None:
        running = RUNNING.get()
        if not running or running.call.name != self.name:  # A plugin's code invokes it.
            running = Running(ToolCall("", self.name))
        running.result = await self.tool.run(replace(running.call, arguments={**context.arguments}))
        context.result = FunctionResult(function=self.metadata, value=running.result.content)

    async def _invoke_internal_stream(self, context: FunctionInvocationContext) -> None:
        await self._invoke_internal(context)


class Offer(Struct, frozen=True):
    """A function of the kernel as the model is told of it, with the terms on which it runs."""

    name: str
    description: str
    parameters: dict[str, Any]
    function: KernelFunction
    aliases: frozenset[str]
    needs_approval: bool
    rerun: bool

    def mistake(self, arguments: Mapping[str, Any]) -> str | None:
        """What is wrong with the names of a plugin's arguments. A tool checks its own."""
        if isinstance(self.function, ToolFunction):
            return None
        # A parameter that is hidden from the model is not the model's to set.
        if unknown := arguments.keys() - self.parameters["properties"].keys():
            return f"Invalid arguments. {self.name} does not take {', '.join(sorted(unknown))}."
        if missing := set(self.parameters["required"]) - arguments.keys():
            return f"Invalid arguments. {self.name} needs {', '.join(sorted(missing))}."
        return None


def add_tools(kernel: Kernel, tools: Mapping[str, Tool]) -> dict[str, Offer]:
    """Add the tools to the kernel, and give all of its functions by the names that a model uses."""
    if PLUGIN in kernel.plugins:
        raise ConfigError(f"The plugin name {PLUGIN} is kept for the agent's own tools.")
    theirs = [_plugin_offer(function) for plugin in kernel.plugins.values() for function in plugin]
    offers, plugin = {}, KernelPlugin(PLUGIN)
    for name, tool in tools.items():
        # With no plugin in its metadata, a function goes by its plain name.
        plugin.functions[name] = function = ToolFunction(metadata=described(tool), tool=tool)
        terms = tool.aliases, tool.needs_approval, tool.rerun
        offers[name] = Offer(name, tool.description, tool.parameters, function, *terms)
    kernel.add_plugin(plugin)
    for offer in theirs:
        if offers.setdefault(offer.name, offer) is not offer:
            raise ConfigError(f"A tool and a function of the kernel are both named {offer.name}.")
    return offers


def allowed(offers: Mapping[str, Offer], banned: Iterable[str]) -> dict[str, Offer]:
    """Those that `openai.disallowed_tools` leaves. A ban that just misses one is a mistake."""
    unmatched, left = set(banned), {}
    for name, offer in offers.items():
        names = (name, *offer.aliases)
        bans = {ban for ban in banned if any(fnmatchcase(each, ban) for each in names)}
        if not bans:
            left[name] = offer
        unmatched -= bans
    theirs = {
        alias: name
        for name, offer in left.items()
        if not isinstance(offer.function, ToolFunction)
        for alias in (name, *offer.aliases)
    }
    for name in sorted(unmatched):
        if close := get_close_matches(name, theirs, 1, 0.85):
            raise ConfigError(
                f"openai.disallowed_tools: no function is named {name}, so it would restrict "
                f"nothing. Did you mean {close[0]}?"
            )
    return left


def described(tool: OfferedTool) -> KernelFunctionMetadata:
    """Built without validation, which would refuse names that providers take, such as `a.b`."""
    schema = self_contained(tool.parameters)
    parameters = [
        KernelParameterMetadata.model_construct(
            name=name, schema_data=part, is_required=name in (schema.get("required") or ())
        )
        for name, part in (schema["properties"] or {}).items()
    ]
    return KernelFunctionMetadata.model_construct(
        name=tool.name, description=tool.description, parameters=parameters, is_prompt=False
    )


def _plugin_offer(function: KernelFunction) -> Offer:
    name, plugin = function.fully_qualified_name, function.plugin_name
    if len(name) > _LONGEST_NAME:
        raise ConfigError(f"The name {name} is longer than the {_LONGEST_NAME} that models take.")
    schema = kernel_function_metadata_to_function_call_format(function.metadata)["function"]
    return Offer(
        name,
        function.description or name,
        schema["parameters"],
        function,
        frozenset({function.name, plugin, f"{plugin}.{function.name}"}),
        needs_approval=_marked(function, "approval", "required"),
        rerun=_marked(function, "recovery", "rerun"),
    )


def _marked(function: KernelFunction, key: str, value: str) -> bool:
    given = (function.metadata.additional_properties or {}).get(key)
    if given not in (None, value):
        name = function.fully_qualified_name
        raise ConfigError(f"{name}: the property {key} must be {value!r}, not {given!r}.")
    return given is not None
