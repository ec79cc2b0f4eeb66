"""The agent file, the settings files and the environment."""

from holodeck.config.schema import Agent

__all__ = ["Agent"]
