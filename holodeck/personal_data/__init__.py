"""Finds personal data in text, and puts a placeholder such as `[email]` in its place."""
