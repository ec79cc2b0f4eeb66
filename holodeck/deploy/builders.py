"""Runs the program that makes an image of a build context."""

import shutil
import subprocess
from typing import Literal, get_args

from holodeck.deploy.context import BuildContext
from holodeck.messages.errors import ConfigError, HoloDeckError

Builder = Literal["docker", "podman", "buildah"]
_PROBE_SECONDS = 20


def find_builder() -> Builder:
    """The first that works, since a Docker client is often there without its engine."""
    found: list[Builder] = [name for name in get_args(Builder) if shutil.which(name)]
    if not found:
        raise HoloDeckError(
            "No image was built, as none of Docker, Podman and Buildah is installed. "
            "With --dry-run, the command only writes the build context."
        )
    working = (name for name in found if len(found) > 1 and _works(name))
    return next(working, found[0])


def build_command(builder: Builder, context: BuildContext) -> list[str]:
    # The OCI format, which these two default to, has no place for a health check.
    options = [] if builder == "docker" else ["--format", "docker"]
    return [builder, "build", *options, "--tag", context.tag, str(context.folder)]


def run_build(builder: Builder, context: BuildContext) -> None:
    """The builder's output goes to this process's."""
    if not shutil.which(builder):
        raise ConfigError(f"{builder} is not installed. The build context is in {context.folder}.")
    if code := subprocess.call(build_command(builder, context)):  # noqa: S603
        raise HoloDeckError(f"{builder} failed with exit code {code}. Its output has the cause.")


def _works(builder: Builder) -> bool:
    try:
        done = subprocess.run([builder, "info"], capture_output=True, timeout=_PROBE_SECONDS)  # noqa: S603
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
