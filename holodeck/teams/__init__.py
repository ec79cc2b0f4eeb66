"""Calls to other agents: delegations, which are child sessions, and handoffs."""
