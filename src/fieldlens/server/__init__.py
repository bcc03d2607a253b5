"""A web page, and the HTTP API under it."""

from fieldlens.server.app import create_app
from fieldlens.server.launcher import serve

__all__ = ["create_app", "serve"]
