"""The package's pool, taught HTTP tools.

`reins conformance` calls no tool of an executor's own. With these it can test the pool's deadlines,
cancellation and pings, and the demo can run on it.
"""

from urllib.parse import quote

import httpx

import reins
from executor import count_words
from reins import mesh
from reins import v1 as pb

MAX_OUTPUT_BYTES = 1 << 20
# With these a proxy says that it lost its upstream, which may have acted all the same.
PROXY_FAILURES = {502, 503, 504}
# With these a server turns a request away before it acts. After any other, a write is in doubt.
REFUSALS = {400, 401, 402, 403, 404, 405, 409, 410, 412, 413, 415, 422, 429}


class Executor(reins.Pool):
    def __init__(self):
        super().__init__([count_words], tenants="all")
        # A server may close an idle connection just as it is used, which leaves a write in doubt.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.client = httpx.AsyncClient(timeout=None, limits=limits, trust_env=False)

    async def _perform(self, call, threads):
        if call.HasField("http"):
            return await self.http(call)
        return await super()._perform(call, threads)

    async def http(self, call: pb.ExecuteToolRequest) -> pb.ExecuteToolResponse:
        try:
            request = self.request(call)
        except (httpx.InvalidURL, ValueError):
            return pb.ExecuteToolResponse(error="the tool's URL or a header is not valid")
        # Messages name only the host, since the rest of a URL may hold a secret.
        host = request.url.host
        if host != "127.0.0.1":
            return pb.ExecuteToolResponse(error=f"{host} is not this machine")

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
    if call.effect == pb.EFFECT_READ:
        return status not in PROXY_FAILURES
    return status in REFUSALS or status in call.no_effect_statuses


if __name__ == "__main__":
    mesh.run(Executor().listening())
