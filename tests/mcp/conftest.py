"""A served agent, and the official packages for JavaScript."""

from pathlib import Path

import pytest

from tests.http.conftest import serve  # noqa: F401
from tests.support.programs import npm_install


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    return npm_install(Path(__file__).with_name("clients"), tmp_path_factory)
