"""A pool for the tests. Each tool prints what it does."""

import asyncio
import time
from pathlib import Path

import reins

WRITE = {"approval": "never"}


@reins.tool(effect="read")
def whoami(call: reins.Call):
    """Says who calls."""
    return [call.tenant, call.user, call.roles, bool(call.idempotency_key)]


@reins.tool
def pay(text: str):
    """Pays, once a person has approved."""
    return f"paid {text}"


@reins.tool(**WRITE)
def refuse():
    """Has no effect, and says so."""
    raise reins.ToolError("The account is closed")


@reins.tool(**WRITE)
def crash(text: str):
    """Crashes after its effect."""
    print("crashing", text, flush=True)
    raise {"exit": SystemExit, "timeout": TimeoutError}.get(text, KeyError)("sesame")


@reins.tool(**WRITE, timeout="2s")
async def hang():
    """Never ends by itself."""
    try:
        await asyncio.Event().wait()
    finally:
        print("hang was stopped", flush=True)


@reins.tool(**WRITE, timeout="2s")
def poll(call: reins.Call):
    """Works on a thread until it is told to stop."""
    while not call.is_cancelled:
        time.sleep(0.05)
    time.sleep(0.5)
    print("poll was stopped", flush=True)


@reins.tool(**WRITE, timeout="5m")
def hold(text: str):
    """Works until a file exists."""
    print("holding", flush=True)
    while not Path(text).exists():
        time.sleep(0.05)
    return "released"


if __name__ == "__main__":
    reins.serve([whoami, pay, refuse, crash, hang, poll, hold])
