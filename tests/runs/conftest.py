import pytest

from tests.conftest import MODELS
from tests.runs.desk import Desk, obey
from tests.support.clock import Clock


@pytest.fixture(params=["alone", "delegating", "remembering"])
def shape(request):
    """Whether the top agent makes the calls, or a child does."""
    return request.param


@pytest.fixture
def desk(tmp_path, model, write_agent, provider, shape):
    model.otherwise = obey
    yield Desk(tmp_path, provider, MODELS[provider], shape)
    assert not model.objections


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)
