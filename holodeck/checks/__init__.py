"""Finds what would stop an agent, before a user does."""
