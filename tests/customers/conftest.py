"""A served shop that takes visitors."""

import pytest

from tests.http.client import bearer
from tests.http.conftest import serve  # noqa: F401

OPEN_SHOP = {"web": {"visitors": True}, "limits": {"total": {"tokens_per_day": 10**6}}}


@pytest.fixture
def visit():
    """Gives the headers of a new visitor."""
    return lambda api: bearer(api.post("/visitors").raise_for_status().json()["token"])
