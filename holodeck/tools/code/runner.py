"""The program inside the sandbox. It forks the model's code, and ends it at any limit.

The limits are kept here so that they hold under any wrapper, and cost the server nothing. Its first
line of input is the request. Anything after that, or the input's end, ends the code: so a cancel
and our own death reach a container too, which killing the wrapper's client would leave running.

The code's output goes to standard output, and the reason why it was stopped to standard error.
The source is given to the tool's interpreter, so it needs only Python 3.9 and imports little.
"""

# Importing pathlib would add to every call.
# ruff: noqa: PTH100, PTH109, PTH114, PTH115, PTH116, PTH118, PTH120, PTH122, PTH123, PTH208

from __future__ import annotations

import os
import resource
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MB = 1 << 20
_TICK = 0.02
_MOST_OPEN_FILES = 512
_SIGKILL = 9
_NAME = "<code>"
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 22, 36, 38


def main() -> None:
    # Only the runtime writes this line, and `json` is slow to import.
    request = eval(sys.stdin.buffer.readline())  # noqa: S307
    _prepare(request)
    disk = _Disk(request)  # The code may have filled it before this process next gets to run.
    ended, alive = os.pipe()
    if not (child := os.fork()):
        os.close(ended)
        _restrict(request)
        _execute(request["code"])
        return
    os.close(alive)
    try:
        status = _watch(child, ended, disk, request)
    finally:
        _end_all(child)
    os._exit(status)


def _prepare(request: dict[str, Any]) -> None:
    for name, value in request.get("wrappers_own", {}).items():
        if os.environ.get(name) == value:
            del os.environ[name]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.environ.update(request["environment"], PATH=path)
    if request.get("filter"):
        import ctypes

        rules = ctypes.create_string_buffer(request["filter"])
        program = (ctypes.c_ulong * 2)(len(request["filter"]) // 8, ctypes.addressof(rules))
        _prctl(_PR_SET_NO_NEW_PRIVS, 1)
        _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(program))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _prctl(_PR_SET_DUMPABLE, 0)  # The code can then neither trace this process nor use its pipes.


def _prctl(*arguments: int) -> None:
    if sys.platform == "linux":
        import ctypes

        padded = map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])
        if ctypes.CDLL(None, use_errno=True).prctl(*padded):
            raise OSError(ctypes.get_errno(), f"prctl {arguments[0]} failed")


# Watching


def _watch(child: int, ended: int, disk: _Disk, request: dict[str, Any]) -> int:
    """The exit status, once the code has ended or must."""
    deadline, inputs = time.monotonic() + request["timeout"], [0, ended]
    while 0 not in (ready := select.select(inputs, [], [], _TICK if inputs[1:] else 0.002)[0]):
        if ready:
            inputs = [0]  # The code is about to be gone.
        pid, status = os.waitpid(-1, os.WNOHANG)
        while pid not in (0, child):
            pid, status = os.waitpid(-1, os.WNOHANG)
        if pid and os.WIFEXITED(status):
            return os.WEXITSTATUS(status)
        if pid:
            reason = f"it crashed with signal {os.WTERMSIG(status)}"
        elif time.monotonic() > deadline:
            reason = f"it ran for more than {request['timeout']:g} s, the limit"
        else:
            processes = _descendants()
            reason = _excess(processes, request) or disk.excess(processes)
        if reason:
            os.write(2, f"The code was stopped: {reason}.".encode())
            break
    return 1


def _descendants() -> dict[str, tuple[int, int]]:
    """The threads and resident bytes of each, by a folder of `/proc` that describes it."""
    if not (os.path.islink("/proc/self") and os.readlink("/proc/self") == str(os.getpid())):
        return {}
    children: dict[bytes, list[tuple[str, list[bytes]]]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if fields := _read(f"/proc/{pid}/stat").rpartition(b")")[2].split():
            children.setdefault(fields[1], []).append((pid, fields))
    found, waiting = {}, [str(os.getpid())]
    while waiting:
        for pid, fields in children.pop(waiting.pop().encode(), ()):
            waiting.append(pid)
            folder, pages = f"/proc/{pid}", int(fields[21])
            if not pages and (threads := _names(f"{folder}/task")):  # Its first thread has ended.
                folder += f"/task/{threads[-1]}"
                pages = int((_read(f"{folder}/statm") or b"0 0").split()[1])
            found[folder] = int(fields[17]), pages * resource.getpagesize()
    return found


def _excess(processes: dict[str, tuple[int, int]], request: dict[str, Any]) -> str:
    if sum(threads for threads, _ in processes.values()) > request["processes"]:
        return f"it had more than {request['processes']} processes and threads, the limit"
    room = request["memory"]
    for folder in request.get("in_memory", ()):
        size, files = _in_use(folder)
        if files > request["files"]:
            return f"it had more than {request['files']:,} files in {folder}, the limit"
        room -= size
    # Forks share pages. To count those once is slow, so it is done only when it could matter.
    if sum(resident for _, resident in processes.values()) > room and room < sum(
        _share(folder, resident) for folder, (_, resident) in processes.items()
    ):
        return f"it used more than {request['memory'] // MB:,} MB of memory, the limit"
    return ""


def _share(folder: str, resident: int) -> int:
    share = _read(f"{folder}/smaps_rollup").partition(b"\nPss:")[2].split()
    if share or _read(f"{folder}/statm").split()[1:2] in ([], [b"0"]):
        return int(share[0]) * 1024 if share else 0
    return resident


class _Disk:
    """Measures the workspace, but only when its file system has filled or emptied a little."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._most_bytes, self._most_files = request["disk"], request["files"]
        self._last = _in_use(".")

    def excess(self, processes: dict[str, tuple[int, int]]) -> str:
        size, files = _in_use(".")
        if abs(size - self._last[0]) < MB and abs(files - self._last[1]) < 100:
            return ""
        self._last = size, files
        size, files, folders, device = 0, 0, ["."], os.stat(".").st_dev
        # A file that was deleted keeps its room while it is open.
        held = (_stat(f"{each}/fd/{fd}") for each in processes for fd in _names(f"{each}/fd"))
        gone = {s.st_ino: s.st_size for s in held if s and s.st_dev == device and not s.st_nlink}
        while folders and files <= self._most_files:
            try:
                for entry in os.scandir(folders.pop()):
                    files += 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif found := _stat(entry.path, follow=False):
                        size += found.st_size
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                return f"a folder of the workspace cannot be measured ({error.strerror})"
        if files > self._most_files:
            return f"the workspace had more than {self._most_files:,} files, the limit"
        if size + sum(gone.values()) > self._most_bytes:
            return f"the workspace held more than {self._most_bytes // MB:,} MB, the limit"
        return ""


def _in_use(folder: str) -> tuple[int, int]:
    """The bytes and the files of its whole file system."""
    found = os.statvfs(folder)
    return (found.f_blocks - found.f_bfree) * found.f_frsize, found.f_files - found.f_ffree


def _end_all(child: int) -> None:
    """As the first process of a namespace, it need only exit: the kernel ends the others."""
    targets = [-child] if os.getpid() != 1 else []
    while targets:
        for target in targets:
            try:
                os.kill(target, _SIGKILL)
                os.waitpid(target, 0)
            except OSError:
                pass
        targets = [int(folder.split("/")[2]) for folder in _descendants()]


# A process may end, and a file go, at any moment.


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _stat(path: str, follow: bool = True) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow)
    except OSError:
        return None


# Running


def _restrict(request: dict[str, Any]) -> None:
    os.setpgid(0, 0)
    os.nice(5)  # The watcher and the server come first.
    nothing, writer = os.pipe()
    os.close(writer)
    os.dup2(nothing, 0)
    os.dup2(1, 2)
    _prctl(_PR_SET_DUMPABLE, 1)
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_NOFILE: _MOST_OPEN_FILES,
        resource.RLIMIT_FSIZE: request["disk"],
    }
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = request["memory"] + request["processes"] * 8 * MB  # Stacks.
    if request.get("counts_apart"):  # A little more, so that the watcher names the cause.
        limits[resource.RLIMIT_NPROC] = request["processes"] + 2
    for kind, most in limits.items():
        if (hard := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
            most = min(most, hard)
        resource.setrlimit(kind, (most, most))
    if request.get("user_site"):
        import site

        site.addsitedir(request["user_site"])


def _execute(source: str) -> None:
    """As in a notebook, the value of a last expression is printed, and so are open figures."""
    import _ast

    sys.argv, charts = [_NAME], _Charts()
    sys.path.insert(0, os.getcwd())
    sys.meta_path.insert(0, charts)
    sys.modules["__main__"] = module = type(sys)("__main__")
    try:
        tree: Any = compile(source, _NAME, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], _ast.Expr) else None
        exec(compile(tree, _NAME, "exec", dont_inherit=True), vars(module))  # noqa: S102
        if last:
            expression = compile(_ast.Expression(last.value), _NAME, "eval", dont_inherit=True)
            if (value := eval(expression, vars(module))) is not None:  # noqa: S307
                print(repr(value))
        charts.show()
    except Exception as error:
        sys.path[:] = [each for each in sys.path if each != charts.folder]
        import linecache
        import traceback

        linecache.cache[_NAME] = len(source), None, source.splitlines(keepends=True), _NAME
        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames and frames.tb_next)
        sys.exit(1)


class _Charts:
    """Makes `plt.show()` save the figures that the code has not. It waits for pyplot's import."""

    def __init__(self) -> None:
        self.folder = os.getcwd()
        self._pyplot: Any = None

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "matplotlib.pyplot":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            load(module)
            self._adapt(module)

        spec.loader.exec_module = exec_module
        return spec

    def _adapt(self, pyplot: Any) -> None:
        save = pyplot.Figure.savefig

        def savefig(figure: Any, fname: Any, *arguments: Any, **options: Any) -> None:
            save(figure, fname, *arguments, **options)
            path = os.path.abspath(fname) if isinstance(fname, (str, os.PathLike)) else ""
            is_image = os.path.splitext(path)[1].lower() in ("", ".png", ".jpg", ".jpeg", ".webp")
            if is_image and str(path).startswith(self.folder + os.sep):
                figure.is_in_workspace = True

        self._pyplot, pyplot.Figure.savefig = pyplot, savefig
        pyplot.show = lambda *_, **__: self.show()

    def show(self) -> None:
        for number in self._pyplot.get_fignums() if self._pyplot else ():
            figure, count = self._pyplot.figure(number), 1
            if figure.axes and not hasattr(figure, "is_in_workspace"):
                while os.path.lexists(path := os.path.join(self.folder, f"chart-{count}.png")):
                    count += 1
                figure.savefig(path, bbox_inches="tight")
            self._pyplot.close(figure)


if __name__ == "__main__":
    main()
