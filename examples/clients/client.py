"""Starts a run, streams it, reconnects from its cursor, and approves its calls."""

import os
import sys
import time
import uuid
from pathlib import Path

import grpc

from reins.v1 import run_service_pb2 as api
from reins.v1.event_pb2 import RunEnded, RunEvent
from reins.v1.run_pb2 import PENDING_KIND_APPROVAL, RUN_STATE_SUCCEEDED, RunSpec
from reins.v1.run_service_pb2_grpc import RunServiceStub

MAX_RECONNECTS = 30


def connect() -> grpc.Channel:
    ca = os.environ.get("REINS_CA")
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(Path(ca).read_bytes() if ca else None),
        grpc.access_token_call_credentials(os.environ["REINS_API_KEY"]),
    )
    options = [("grpc.max_receive_message_length", 64 << 20)]
    return grpc.secure_channel(os.environ["REINS_SERVER"], credentials, options)


def approve(runs: RunServiceStub, event: RunEvent) -> None:
    """A real application would ask a person. Sending a decision twice is harmless."""
    for call in event.run_paused.pending_calls:
        if call.kind == PENDING_KIND_APPROVAL:
            print(f"approving {call.tool} {call.arguments}")
            decision = api.DecideCallRequest(
                run_id=call.run_id, call_id=call.call_id, decision=api.DECISION_APPROVE
            )
            runs.DecideCall(decision)


def follow(runs: RunServiceStub, spec: RunSpec) -> RunEnded:
    # With a request_id, starting again finds the same run.
    start = api.StreamRunRequest(spec=spec, request_id=str(uuid.uuid4()))
    run_id, cursor = "", 0
    for attempt in range(MAX_RECONNECTS):
        if run_id:
            print(f"reconnecting after {cursor}")
            stream = runs.WatchRun(api.WatchRunRequest(run_id=run_id, after_sequence=cursor))
        else:
            stream = runs.StreamRun(start)
        try:
            for update in stream:
                if update.HasField("delta"):
                    print(f"  text {update.delta.text!r}")
                    continue
                event: RunEvent = update.event
                approve(runs, event)
                print(event.sequence, event.WhichOneof("kind"), flush=True)
                run_id, cursor = run_id or event.run_accepted.run_id, event.sequence
                if event.HasField("run_ended"):
                    return event.run_ended
                if event.HasField("call_opened") and attempt == 0:
                    stream.cancel()  # Only to show that the run goes on without it.
                    break
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                sys.exit(f"{error.code().name}: {error.details()}")
            print(error.details(), file=sys.stderr)
            time.sleep(1)
    sys.exit("the gateway is out of reach")


if __name__ == "__main__":
    if len(sys.argv) != 3 or not {"REINS_SERVER", "REINS_API_KEY"} <= os.environ.keys():
        sys.exit("usage: REINS_SERVER=HOST:PORT REINS_API_KEY=KEY client.py AGENT TEXT")
    # With a stream still open on its channel, gRPC can hang as the interpreter exits.
    with connect() as channel:
        ended = follow(RunServiceStub(channel), RunSpec(agent=sys.argv[1], input=sys.argv[2]))
    if ended.state != RUN_STATE_SUCCEEDED:
        sys.exit(ended.error or "the run was cancelled")
    print(ended.output)
