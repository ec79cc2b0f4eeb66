"""Writes a build context: the agent's files, this runtime, a Dockerfile and two ways to run it."""

import json
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path, PurePosixPath
from string import Template

from msgspec import Struct

from holodeck.config import Agent, read_text, redact
from holodeck.config.environment import fill, user_folder
from holodeck.config.schema import AgentTool, McpTool
from holodeck.deploy import needs, wheel
from holodeck.deploy.dockerfile import APP, DATA, PORT, USER, Image, dockerfile
from holodeck.deploy.files import MARKER, AgentFiles
from holodeck.messages.errors import ConfigError, HoloDeckError
from holodeck.system import state_folder

DEFAULT_BASE = f"docker.io/library/python:3.{sys.version_info.minor}-slim"
"""With this Python, the libraries' versions that work here work there."""
_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)
_SETTINGS = ("config.yaml", "config.yml")


class BuildContext(Struct, frozen=True):
    folder: Path
    tag: str
    extras: Sequence[str]
    programs: Sequence[str]
    files: int
    """How many of the agent's it holds."""
    warnings: list[str]


def write_context(
    agent: Agent,
    path: Path,
    *,
    folder: Path | None = None,
    tag: str | None = None,
    base: str | None = None,
    extras: Sequence[str] = (),
) -> BuildContext:
    """`path` is what `agent` was loaded from. By default `folder` is `.holodeck/deploy`."""
    tag = _reference("--tag", tag or f"{_plain_name(agent.name)}:latest")
    base = _reference("--base", base or DEFAULT_BASE)
    if unknown := set(extras) - set(known := wheel.known_extras()):
        raise ConfigError(f"There is no extra {min(unknown)!r}. They are {', '.join(known)}.")
    file = agent.folder / ("agent.yaml" if path.expanduser().is_dir() else path.name)
    with _naming_the_cause():
        own = AgentFiles(agent, file)
        image = _image(agent, file, own, base, extras)
        settings = [each for each in _settings_files(agent, file) if each in own.found]
        folder = _cleared(folder or state_folder.create(agent.folder) / "deploy")
        _copy(own, folder / "agent")
        _write_runtime(folder / "runtime", image.extras)
        texts = {"Dockerfile": dockerfile(image), ".dockerignore": "*\n!agent\n!runtime\n"}
        for name, text in (texts | _manifests(agent, tag, settings)).items():
            (folder / name).write_text(text, "utf-8", newline="\n")
    warnings = [*own.warnings, *_warnings(agent, settings)]
    return BuildContext(folder, tag, image.extras, image.programs, len(own.found), warnings)


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        raise HoloDeckError(f"The build context cannot be written. {cause}.") from error


def _image(agent: Agent, file: Path, own: AgentFiles, base: str, extras: Sequence[str]) -> Image:
    def inside(path: Path) -> PurePosixPath:
        return APP / path.relative_to(own.root).as_posix()

    requirements = needs.requirements(agent).items()
    return Image(
        base,
        wheel.file_name(),
        sorted({*needs.extras(agent, own.found), *extras}),
        needs.programs(agent),
        {inside(path): names_files for path, names_files in requirements if path in own.found},
        inside(file),
        sorted({inside(member.folder) for member in needs.members(agent)}),
    )


def _plain_name(name: str) -> str:
    """One that an image, a Compose project and a Kubernetes service can all have."""
    plain = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
    return (plain if plain[:1].isalpha() else f"agent-{plain}")[:50].rstrip("-")


def _reference(flag: str, given: str) -> str:
    if not _REFERENCE.fullmatch(given):
        raise ConfigError(f"{flag} must name an image, as in team/agent:1.2, not {given!r}.")
    return given


def _cleared(folder: Path) -> Path:
    """Only what an earlier build wrote is ever removed."""
    folder = folder.expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MARKER).exists() and any(folder.iterdir()):
        raise ConfigError(f"{folder} holds other files. Give --output a new or empty folder.")
    (folder / MARKER).touch()
    for part in (folder / "agent", folder / "runtime"):
        if part.exists():
            shutil.rmtree(part)
    return folder


def _copy(own: AgentFiles, target: Path) -> None:
    """The image's user owns none of them, so everybody may read them."""
    target.mkdir()
    for folder in own.empty_folders:
        (target / folder.relative_to(own.root)).mkdir(parents=True, exist_ok=True)
    for file in own.found:
        (copy := target / file.relative_to(own.root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        copy.chmod(0o755 if file.stat().st_mode & 0o100 else 0o644)
    for folder in (target, *(each for each in target.rglob("*") if each.is_dir())):
        folder.chmod(0o755)


def _write_runtime(folder: Path, extras: Sequence[str]) -> None:
    folder.mkdir()
    (folder / "constraints.txt").write_text("".join(f"{p}\n" for p in wheel.constraints(extras)))
    wheel.write_wheel(folder)


def _manifests(agent: Agent, tag: str, settings: Sequence[Path]) -> dict[str, str]:
    passed = "\n".join(f"      {json.dumps(name)}:" for name in needs.variables(agent, settings))
    slots = {"name": _plain_name(agent.name), "tag": tag, "variables": passed}
    templates = files("holodeck.deploy") / "templates"
    return {
        name: Template((templates / f"{name}.template").read_text("utf-8")).substitute(
            slots, port=PORT, user=USER, data=DATA
        )
        for name in ("compose.yaml", "kubernetes.yaml")
    }


def _settings_files(agent: Agent, file: Path) -> list[Path]:
    found = [file]
    for member in needs.members(agent):
        found += [member.folder / name for name in _SETTINGS]
        found += filter(None, [member.test_cases_file])
        for tool in member.tools:
            if isinstance(tool, AgentTool) and tool.file:
                found.append(tool.file / "agent.yaml" if tool.file.is_dir() else tool.file)
    return [*dict.fromkeys(each.parent.resolve() / each.name for each in found)]


def _warnings(agent: Agent, settings: Sequence[Path]) -> Iterator[str]:
    team = needs.members(agent)
    for file in settings:
        text, _ = fill(read_text(file), {})  # A variable in a URL is no password.
        if any(redact(member, text) != text for member in team):
            yield f"{file} goes into the image, and seems to hold a secret. Write ${{NAME}} for it."
    for path in (user_folder() / name for name in _SETTINGS):
        if path.is_file():
            yield f"{path} is not copied. Put what the agent needs of it in its own config.yaml."
    for member in team:
        claude = member.claude
        if claude.file_system.write or claude.file_system.edit:
            yield (
                f"{member.name} cannot write to its working directory in the image, "
                "unless you mount a volume there."
            )
        for tool in member.tools:
            if (
                isinstance(tool, McpTool)
                and tool.oauth
                and tool.oauth.grant != "client_credentials"
            ):
                yield f"The sign-in of the tool {tool.name} is not copied. Use client credentials."
