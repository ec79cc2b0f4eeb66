"""Finds the programs that tests drive."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
HOLODECK = str(Path(sys.executable).with_name("holodeck"))


def program(name):
    """The program's path. Without it the test is skipped, or fails when `CI` is set."""
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def recent_node():
    """Node 22 or later, which `.ci/run` puts beside Debian's older one."""
    node = shutil.which("/opt/node/bin/node") or program("node")
    version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
    if int(version[1:].split(".")[0]) < 22:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Node {version.strip()} is too old")
    return node


def npm_install(package, tmp_path_factory):
    """A copy of the package with its dependencies, in a folder that no other worker uses."""
    folder = shutil.copytree(package, tmp_path_factory.mktemp("npm"), dirs_exist_ok=True)
    options = ["--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run([program("npm"), "ci", *options], cwd=folder, check=True)
    return folder


def children(word):
    """This process's living children that have `word` in their command line."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if word in " ".join(child.cmdline()):
                found.append(child)
    return found


def is_alive(process):
    """A zombie is not: an orphan stays one where nobody reaps it."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
