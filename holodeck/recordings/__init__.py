"""Keeps the models' replies during a test run, and gives them again in place of a provider."""
