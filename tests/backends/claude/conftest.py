"""Runtimes on the real Claude subprocess, each with a temporary folder of its own."""

import tempfile

import pytest

from holodeck import Runtime
from tests.support.anthropic_wire import AnthropicWire


@pytest.fixture(autouse=True, scope="session")
def request_type():
    """Its import takes seconds, which must not fall inside a request's timeout."""
    AnthropicWire.request_type()


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch, clean_environment):
    """Where the sessions' private folders go. It also tells this test's processes from others."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.fixture
def claude(write_agent):
    """Makes a runtime from the keys of the `claude` section, and any other `sections`."""

    def make(sections=None, **section):
        return Runtime(write_agent("anthropic", claude=section, **sections or {}))

    return make
