"""The exceptions of the package. A wrong argument is a `ValueError` or a `TypeError`."""

from typing import Self, cast

import grpc
from google.rpc import error_details_pb2, status_pb2

from reins import v1


class Error(Exception):
    """The base of the errors that a client raises."""


class ApiError(Error):
    """The gateway refused a call, or is out of reach."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.reason = ""
        """A name for programs to branch on, such as `RESOURCE_NOT_FOUND`."""
        self.fields: dict[str, str] = {}
        """The fields of the request that are wrong, each with its fault."""
        self.retry_after: float | None = None
        """The seconds after which a limit may admit the call."""
        self.request_id = ""
        """The request's id, if it has one. With it, the request is safe to send again."""
        self.run_id = ""
        """The run that was being followed, which goes on without this client."""

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"

    @classmethod
    def from_grpc(cls, failure: grpc.RpcError) -> Self:
        error = cls(failure.code(), failure.details() or "")
        trailers = dict(cast("list[tuple[str, bytes]]", list(failure.trailing_metadata() or ())))
        status = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b""))
        for detail in status.details:
            if detail.Unpack(info := error_details_pb2.ErrorInfo()):
                error.reason = info.reason
            elif detail.Unpack(bad := error_details_pb2.BadRequest()):
                error.fields = {wrong.field: wrong.description for wrong in bad.field_violations}
            elif detail.Unpack(retry := error_details_pb2.RetryInfo()):
                error.retry_after = retry.retry_delay.ToTimedelta().total_seconds()
        return error


class RunError(Error):
    """A run ended without an answer: it failed, or was cancelled."""

    def __init__(self, run: v1.Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        if self.run.state == v1.RUN_STATE_CANCELLED:
            return f"run {self.run.id} was cancelled"
        return f"run {self.run.id} failed: {self.run.error}"


class OutcomeUnknownError(Error):
    """A write that was passed to a run raised an exception, which is this error's cause.

    The model has been told nothing. Find out what happened, and say so with `Client.complete`.
    Otherwise the call waits for a person once its `timeout` has passed.
    """

    def __init__(self, call: v1.PendingCall) -> None:
        super().__init__(call)
        self.call = call

    def __str__(self) -> str:
        return (
            f"`{self.call.tool}` raised an exception, and may or may not have taken effect; "
            f"run {self.call.root_run_id} waits for `client.complete(error.call, ...)`"
        )


class ToolError(Exception):
    """Raise this in a tool that has had no effect. The model reads it, and may call again."""
