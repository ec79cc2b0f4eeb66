"""Runs an agent's test cases, scores the replies and writes reports."""
