"""Puts off importing `pybars`, which builds a grammar for half a second, until a template needs it.

Semantic Kernel imports two names from it into one module. A test holds it to that.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_IMPORTER = "semantic_kernel.prompt_template.handlebars_prompt_template"


def import_without_handlebars() -> None:
    if "pybars" in sys.modules:
        return
    sys.modules["pybars"] = stand_in = ModuleType("pybars")
    vars(stand_in).update(Compiler=_real_compiler, PybarsError=ImportError)
    try:
        import_module(_IMPORTER)
    finally:
        del sys.modules["pybars"]


def _real_compiler() -> Any:
    pybars = import_module("pybars")
    vars(sys.modules[_IMPORTER]).update(Compiler=pybars.Compiler, PybarsError=pybars.PybarsError)
    return pybars.Compiler()
