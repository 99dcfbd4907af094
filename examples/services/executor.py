"""A tool executor with one tool of its own, which also performs HTTP tools."""

import asyncio
import json
import os
import time
from urllib.parse import quote

import httpx
from grpc import StatusCode

import mesh
from reins.v1 import tool_executor_pb2 as pb
from reins.v1.tool_pb2 import EFFECT_READ, Tool

MAX_CALLS = 100
MAX_OUTPUT_BYTES = 1 << 20
# With these a proxy says that it lost its upstream, which may have acted all the same.
PROXY_FAILURES = {502, 503, 504}
# With these a server turns a request away before it acts. After any other, a write is in doubt.
REFUSALS = {400, 401, 402, 403, 404, 405, 409, 410, 412, 413, 415, 422, 429}

COUNT_WORDS = Tool(
    description="Counts the words of a text",
    parameters=json.dumps(
        {
            "type": "object",
            "properties": {"text": {"type": "string", "description": "The text"}},
            "required": ["text"],
        }
    ),
    effect=EFFECT_READ,
    trusted_output=True,
)


class Executor:
    """Its duty is to be exact about failure: `not_started` lets even a write be sent again."""

    def __init__(self) -> None:
        self.hosts = os.environ.get("REINS_TOOL_HOSTS", "127.0.0.1,localhost").split(",")
        self.slots = asyncio.Semaphore(MAX_CALLS)
        # A server may close an idle connection just as it is used, which leaves a write in doubt.
        limits = httpx.Limits(max_connections=MAX_CALLS, max_keepalive_connections=0)
        self.client = httpx.AsyncClient(timeout=None, limits=limits, trust_env=False)

    async def describe_tools(self, request: pb.DescribeToolsRequest) -> pb.DescribeToolsResponse:
        if request.HasField("mcp"):
            raise mesh.StatusError(StatusCode.UNIMPLEMENTED, "this executor does not speak MCP")
        own = pb.ProvidedTool(name="count_words", tool=COUNT_WORDS)
        return pb.DescribeToolsResponse(tools=[own])

    async def execute_tool(self, call: pb.ExecuteToolRequest) -> pb.ExecuteToolResponse:
        target = call.WhichOneof("target")
        if target not in (None, "http"):
            raise mesh.StatusError(StatusCode.UNIMPLEMENTED, f"this executor has no {target} tools")
        if not call.HasField("deadline"):
            raise mesh.invalid("deadline", "is required")
        seconds_left = call.deadline.ToMilliseconds() / 1000 - time.time()
        if seconds_left <= 0:
            return pb.ExecuteToolResponse(not_started="the deadline has passed")
        if self.slots.locked():
            return pb.ExecuteToolResponse(busy=f"the executor is at its {MAX_CALLS} calls")
        try:
            async with self.slots, asyncio.timeout(seconds_left):
                return await self.http(call) if target else self.own(call)
        except TimeoutError:
            return pb.ExecuteToolResponse(unknown="the tool timed out, and was stopped")

    def own(self, call: pb.ExecuteToolRequest) -> pb.ExecuteToolResponse:
        if call.name != "count_words":
            return pb.ExecuteToolResponse(error=f"this executor has no tool `{call.name}`")
        return pb.ExecuteToolResponse(output=str(len(json.loads(call.arguments)["text"].split())))

    async def http(self, call: pb.ExecuteToolRequest) -> pb.ExecuteToolResponse:
        try:
            request = self.request(call)
        except (httpx.InvalidURL, ValueError):
            return pb.ExecuteToolResponse(error="the tool's URL or a header is not valid")
        # Messages name only the host, since the rest of a URL may hold a secret.
        host = request.url.host
        if host not in self.hosts:
            return pb.ExecuteToolResponse(error=f"{host} is not in the executor's REINS_TOOL_HOSTS")

        limit, body = min(call.max_output_bytes or MAX_OUTPUT_BYTES, MAX_OUTPUT_BYTES), b""
        try:
            response = await self.client.send(request, stream=True)
            try:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > limit:
                        break
            finally:
                await response.aclose()
        except httpx.ConnectError:
            return pb.ExecuteToolResponse(not_started=f"cannot connect to {host}")
        except httpx.HTTPError:
            return pb.ExecuteToolResponse(unknown=f"the connection to {host} broke after sending")

        text, truncated = body[:limit].decode(errors="replace"), len(body) > limit
        if response.is_success:
            return pb.ExecuteToolResponse(output=text, truncated=truncated)
        failure = f"HTTP {response.status_code}: {text}"
        if is_final(call, response.status_code):
            return pb.ExecuteToolResponse(error=failure, truncated=truncated)
        return pb.ExecuteToolResponse(unknown=failure, truncated=truncated)

    def request(self, call: pb.ExecuteToolRequest) -> httpx.Request:
        tool = call.http
        body = None if tool.method in ("GET", "DELETE") else call.arguments
        headers = httpx.Headers({"content-type": "application/json"} if body else {})
        headers.update(dict(tool.headers))
        # Last, so that a tool's definition cannot speak for another user.
        for name, values in {
            "idempotency-key": [call.idempotency_key],
            "x-reins-tenant": [call.tenant],
            "x-reins-user": [call.user],
            "x-reins-roles": list(call.roles),
            "x-reins-run-id": [call.run_id],
        }.items():
            headers[name] = ",".join(quote(value, safe="/:@+=") for value in values)
        return self.client.build_request(tool.method, tool.url, content=body, headers=headers)


def is_final(call: pb.ExecuteToolRequest, status: int) -> bool:
    """Whether the model may be told that the call failed, and so may make it again."""
    if call.effect == EFFECT_READ:
        return status not in PROXY_FAILURES
    return status in REFUSALS or status in call.no_effect_statuses


def routes(executor: Executor) -> list[mesh.Route]:
    return [mesh.Route(pb.DESCRIPTOR, {"tool-registry"}, lambda _: executor)]


if __name__ == "__main__":
    asyncio.run(mesh.serve(routes(Executor())))
