"""Imports Semantic Kernel without two packages that would double the time to start.

`pybars` builds a grammar, and `openai` hundreds of models, of which Semantic Kernel's
`CompletionUsage` needs two. Each is imported when it is first used. Tests hold Semantic Kernel to
the few places where it names them.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

_TEMPLATES = "semantic_kernel.prompt_template.handlebars_prompt_template"
_CONNECTORS = "semantic_kernel.connectors.ai"
_USAGE = f"{_CONNECTORS}.completion_usage"


def import_kernel() -> None:
    if "semantic_kernel" in sys.modules:
        return
    with (
        _stand_in("pybars", Compiler=_real_compiler, PybarsError=ImportError),
        _stand_in(_USAGE, CompletionUsage=_LateUsage()),
    ):
        import_module(_TEMPLATES)
    names = vars(sys.modules[_CONNECTORS])
    del names["CompletionUsage"]
    names["__getattr__"] = _real_usage


@contextmanager
def _stand_in(name: str, **contents: object) -> Iterator[None]:
    vars(stand_in := ModuleType(name)).update(contents)
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        if sys.modules[name] is stand_in:
            del sys.modules[name]


def _real_compiler() -> Any:
    pybars = import_module("pybars")
    vars(sys.modules[_TEMPLATES]).update(Compiler=pybars.Compiler, PybarsError=pybars.PybarsError)
    return pybars.Compiler()


def _real_usage(name: str = "CompletionUsage") -> Any:
    if name != "CompletionUsage":
        raise AttributeError(f"module {_CONNECTORS!r} has no attribute {name!r}")
    return import_module(_USAGE).CompletionUsage


class _LateUsage:
    """Semantic Kernel's telemetry keeps this, and only asks it `isinstance`."""

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, _real_usage())
