"""Writes the Dockerfile. What changes least comes first, so that a rebuild is quick."""

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from holodeck.deploy import needs
from holodeck.system import state_folder

PORT = 8000
USER = 10001
DATA = "/data"
APP = PurePosixPath("/app")
_VENV = "/opt/holodeck"
_PIP = "pip install --no-cache-dir --disable-pip-version-check"
_IS_READY = (
    f"import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', {PORT}, timeout=4); "
    "c.request('GET', '/ready'); sys.exit(c.getresponse().status != 200)"
)


class Image(Struct, frozen=True):
    """What goes into an image. Paths are as they are inside it."""

    base: str
    wheel: str
    extras: Sequence[str]
    programs: Sequence[str]
    requirements: dict[PurePosixPath, bool]
    """Each file, and whether it needs the agent's other files."""
    file: PurePosixPath
    folders: Sequence[PurePosixPath]


def dockerfile(image: Image) -> str:
    return "\n".join(_lines(image)) + "\n"


def _lines(image: Image) -> Iterator[str]:
    runtime = f"{_VENV}/dist/{image.wheel}[{','.join(image.extras)}]"
    tools = shlex.join([runtime, *needs.python_packages(image.programs)])
    yield f"FROM {image.base}"
    yield "USER root"
    yield _system_packages(needs.debian_packages(image.programs))
    yield f'ENV PATH="{_VENV}/bin:$PATH" PYTHONUNBUFFERED=1'
    yield f"COPY runtime/ {_VENV}/dist/"
    yield f"RUN python3 -m venv {_VENV} \\"
    # Where the constraints do not apply, Debian 12's pip tries versions without end.
    yield f" && {_PIP} 'pip>=25.1' \\"
    yield f" && {_PIP} -c {_VENV}/dist/constraints.txt {tools}"

    def install(path: PurePosixPath) -> str:
        # Naming the runtime again makes pip refuse a version that would break it.
        place, wanted = shlex.quote(str(path.parent)), shlex.quote(runtime)
        return _run(f"cd {place} && {_PIP} {wanted} -r {path.name}")

    for path, names_files in image.requirements.items():
        if not names_files:
            yield f"COPY {_literal([f'agent/{path.relative_to(APP)}', str(path)])}"
            yield install(path)
    yield f"COPY agent/ {APP}/"
    yield from (install(path) for path, names_files in image.requirements.items() if names_files)
    for program in image.programs:
        if not needs.debian_packages([program]):
            advice = f"{program} is missing: add it to requirements.txt, or to an image for --base."
            yield _run(f"command -v {shlex.quote(program)} || ! echo {shlex.quote(advice)}")
    links = [shlex.join(["ln", "-s", DATA, f"{f}/{state_folder.NAME}"]) for f in image.folders]
    account = f"echo holodeck:x:{USER}:{USER}::{DATA}:/bin/sh >> /etc/passwd"
    yield f"# {DATA} and /tmp are all that the agent writes to."
    yield _run(" && ".join([account, f"install -d -o {USER} -g 0 -m 770 {DATA}", *links]))
    yield f"ENV HOME={DATA}"
    yield f"VOLUME {DATA}"
    yield f"WORKDIR {_literal(str(image.file.parent))}"
    yield f"USER {USER}:{USER}"
    yield f"EXPOSE {PORT}"
    yield "HEALTHCHECK --interval=10s --timeout=5s --start-period=10m \\"
    yield f"  CMD {json.dumps(['python3', '-I', '-c', _IS_READY])}"
    yield "STOPSIGNAL SIGTERM"
    yield 'ENTRYPOINT ["tini", "--", "holodeck"]'
    yield f"CMD {json.dumps(['serve', f'./{image.file.name}', '--host', '0.0.0.0'])}"  # noqa: S104


def _system_packages(packages: dict[str, str]) -> str:
    """A base that has the programs already need not be Debian."""
    has_all = " && ".join(f"command -v {program}" for program in packages)
    # git only recommends the certificates with which it reaches a host.
    names = sorted({*packages.values(), *(["ca-certificates"] if "git" in packages else [])})
    install = f"apt-get install -y --no-install-recommends {' '.join(names)}"
    return (
        f"RUN {has_all} || (apt-get update \\\n"
        f" && DEBIAN_FRONTEND=noninteractive {install} \\\n"
        " && rm -rf /var/lib/apt/lists/*)"
    )


def _run(script: str) -> str:
    """As JSON, a script is one line whatever the paths in it hold."""
    return f"RUN {json.dumps(['sh', '-c', script])}"


def _literal(value: str | list[str]) -> str:
    """For an instruction that would expand variables. A list is read as JSON before that."""
    escaped = r"\$" if isinstance(value, str) else r"\\$"
    return json.dumps(value, ensure_ascii=False).replace("$", escaped)
