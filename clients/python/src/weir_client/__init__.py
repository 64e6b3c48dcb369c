"""ASGI and WSGI middleware and a client for a Weir server."""

from ._asgi import ASGIMiddleware
from ._client import Attributes, Client, ConfigurationError
from ._decision import Decision
from ._gate import AsyncGate, Gate
from ._wsgi import WSGIMiddleware

__all__ = [
    "ASGIMiddleware",
    "AsyncGate",
    "Attributes",
    "Client",
    "ConfigurationError",
    "Decision",
    "Gate",
    "WSGIMiddleware",
]
