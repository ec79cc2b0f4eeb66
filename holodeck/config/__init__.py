"""The agent file, the settings files and the environment."""

from holodeck.config.credentials import require_credentials
from holodeck.config.files import read_text
from holodeck.config.loader import load_agent
from holodeck.config.schema import Agent
from holodeck.config.secrets import redact

__all__ = ["Agent", "load_agent", "read_text", "redact", "require_credentials"]
