import pytest

from tests.history.talking import Writer


@pytest.fixture
def writer(model):
    """Has the scripted model number its summaries, and keeps their requests apart."""
    model.otherwise = writer = Writer(model)
    return writer
