"""Run agents on a Reins mesh, and give them Python functions as tools."""

from reins import v1
from reins._blocking import Client
from reins._client import AsyncClient
from reins._errors import ApiError, Error, OutcomeUnknownError, RunError, ToolError
from reins._pool import Pool, serve
from reins._stream import AsyncStream, Stream, Update
from reins._text import Reasoning, Text
from reins._tools import Call, Tool, tool
from reins.v1 import Attachment, PendingCall, Run, RunEvent

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncStream",
    "Attachment",
    "Call",
    "Client",
    "Error",
    "OutcomeUnknownError",
    "PendingCall",
    "Pool",
    "Reasoning",
    "Run",
    "RunError",
    "RunEvent",
    "Stream",
    "Text",
    "Tool",
    "ToolError",
    "Update",
    "serve",
    "tool",
    "v1",
]
