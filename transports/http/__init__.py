"""The HTTP transport. Only `create_app` is public."""

from transports.http.app import create_app

__all__ = ["create_app"]
