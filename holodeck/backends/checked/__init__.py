"""Replies that are checked against a `response_format`."""
