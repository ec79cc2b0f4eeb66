"""Fixtures that write an agent file as text, and load it."""

import textwrap

import pytest

from holodeck.config import load_agent
from holodeck.messages.errors import ConfigError

BASE = {
    "name": "name: demo\n",
    "model": "model: {provider: openai, name: gpt-4o-mini}\n",
    "instructions": "instructions: {inline: Be brief.}\n",
}


@pytest.fixture
def load(tmp_path):
    """Loads the text, followed by whichever required sections it lacks."""

    def load(text=""):
        text = textwrap.dedent(text).lstrip("\n") + "\n"
        text += "".join(line for key, line in BASE.items() if f"\n{key}:" not in f"\n{text}")
        (tmp_path / "agent.yaml").write_text(text)
        return load_agent(tmp_path / "agent.yaml")

    return load


@pytest.fixture
def refusal(load, tmp_path):
    """The message with which the text is refused, with paths relative to the agent."""

    def refusal(text=""):
        with pytest.raises(ConfigError) as caught:
            load(text)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal
