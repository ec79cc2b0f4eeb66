"""Imports an agent's own Python files, apart from those of every other agent in the process.

Two agents may each have a `database.py`, so `sys.path` cannot serve. Each folder becomes a package
with a unique name, and its modules get an `import` that looks among their neighbours first.
"""

import builtins
import itertools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from holodeck.messages.errors import ConfigError
from holodeck.system import read_files

_numbers = itertools.count()


class AgentCode:
    """The modules that one agent has loaded from its own folders."""

    def __init__(self, agent_folder: Path) -> None:
        self._agent_folder = agent_folder
        self._folders: dict[str, Path] = {}
        """The folder of each package, by the package's name."""

    def load(self, file: Path) -> ModuleType:
        """The file's module, run once. `ConfigError` names the file, the line and the cause."""
        read_files.note(file)
        if not file.is_file():
            raise ConfigError(f"{file} does not exist.")
        file = file.resolve()
        if module := _imported_by_the_host(file.stem, str(file)):
            return module
        name = f"{self._package(file.parent)}.{file.stem.replace('.', '_')}"
        if name not in sys.modules:
            spec = spec_from_file_location(name, file, loader=self._loader(name, str(file)))
            module = sys.modules[name] = module_from_spec(spec)  # type: ignore[arg-type]
            try:
                module.__loader__.exec_module(module)  # type: ignore[union-attr]
            except (Exception, SystemExit) as error:
                del sys.modules[name]
                raise ConfigError(self._failure(file, error)) from error
        return sys.modules[name]

    def close(self) -> None:
        for name in list(sys.modules):
            if name.partition(".")[0] in self._folders:
                del sys.modules[name]
        if self._folders:
            sys.meta_path.remove(self)
        self._folders.clear()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The hook that `sys.meta_path` calls."""
        if name.partition(".")[0] not in self._folders:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = self._loader(name, spec.loader.path)
        return spec

    def _package(self, folder: Path) -> str:
        for name, known in self._folders.items():
            if known == folder:
                return name
        if not self._folders:
            sys.meta_path.insert(0, self)
        spec = ModuleSpec(f"_holodeck_agent_{next(_numbers)}", None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[spec.name] = module_from_spec(spec)
        self._folders[spec.name] = folder
        if finder := sys.path_importer_cache.get(str(folder)):
            finder.invalidate_caches()  # type: ignore[attr-defined]
        return spec.name

    def _loader(self, name: str, file: str) -> "_Loader":
        folder = self._folders[name.partition(".")[0]]
        return _Loader(name, file, partial(self._import, folder, file))

    def _import(
        self,
        folder: Path,
        importer: str,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level == 0 and top not in sys.stdlib_module_names:
            for place in (folder, self._agent_folder):
                if _is_neighbour(top, place, importer):
                    package = self._package(place)
                    module = __import__(f"{package}.{name}", fromlist=fromlist)
                    return module if fromlist else import_module(f"{package}.{top}")
        return __import__(name, globals, locals, fromlist, level)

    def _failure(self, file: Path, error: BaseException) -> str:
        place, cause = str(file), str(error)
        for frame in traceback.extract_tb(error.__traceback__):
            # The last frame in the user's own code, which a virtual environment is not.
            inside = any(map(Path(frame.filename).is_relative_to, self._folders.values()))
            if inside and "site-packages" not in frame.filename and frame.filename != __file__:
                place = f"{frame.filename}:{frame.lineno}"
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            place, cause = f"{error.filename}:{error.lineno}", error.msg
        for name in self._folders:
            cause = cause.replace(f"{name}.", "")
        return f"{place}: {file.name} failed to import: {type(error).__name__}: {cause}"


class _Loader(SourceFileLoader):
    """Runs a module with our `import` in place of the built-in one."""

    def __init__(self, name: str, path: str, importer: Callable[..., ModuleType]) -> None:
        super().__init__(name, path)
        self._importer = importer

    def get_code(self, fullname: str) -> CodeType:
        read_files.note(self.path)
        # Cached bytecode would litter the agent's folder, and can miss a quick edit.
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._importer}
        super().exec_module(module)


def _is_neighbour(name: str, folder: Path, importer: str) -> bool:
    spec = PathFinder.find_spec(name, [str(folder)])
    if spec is None or _imported_by_the_host(name, spec.origin):
        return False
    if spec.origin is None or spec.origin == importer:
        # An installed package wins over a folder of data, and over a `slack.py` that wraps it.
        installed = find_spec(name)
        return installed is None or installed.origin in (None, importer)
    return True


def _imported_by_the_host(name: str, file: str | None) -> ModuleType | None:
    """A program that embeds the agent shares its modules, and their state, with the tools."""
    module = sys.modules.get(name)
    loaded = getattr(module, "__file__", None)
    return module if loaded and file and Path(loaded).resolve() == Path(file).resolve() else None
