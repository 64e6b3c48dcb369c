"""ASGI and WSGI middleware and a client for a Weir server."""

from ._asgi import ASGIMiddleware
from ._client import Answer, Attributes, Client, ConfigurationError
from ._decision import Decision
from ._gate import AsyncGate, Gate
from ._hold import AsyncHold, Hold
from ._wsgi import WSGIMiddleware

__all__ = [
    "ASGIMiddleware",
    "Answer",
    "AsyncGate",
    "AsyncHold",
    "Attributes",
    "Client",
    "ConfigurationError",
    "Decision",
    "Gate",
    "Hold",
    "WSGIMiddleware",
]
