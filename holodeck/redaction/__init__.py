"""Keeps what an agent's `redact` names out of all that comes from clients, tools and models."""
