"""The example services with one deliberate fault: `python -m broken SERVICE FAULT`."""

import asyncio
import sys
from dataclasses import replace

import grpc

import http_executor as executor
import memory
from memory import context, runs, store
from reins import mesh
from reins.v1.common_pb2 import Caller

service, fault = sys.argv[1:]
routes = memory.routes()
caller_of, http = mesh.caller_of, executor.Executor.http

match fault:
    case "one-tenant":
        mesh.caller_of = lambda call: Caller(tenant="all", user=caller_of(call).user)
    case "trims-by-message":
        context.split = lambda messages, role: [[message] for message in messages]
    case "ignores-the-window":
        runs.budget_of = lambda request: 1_000_000
    case "forgets-erasures":
        runs.Runs.predates_erasure = lambda self, turn: False
    case "lacks-erasure":
        del store.Erasure.erase_user
    case "admits-any-peer":
        everyone = {"gateway", "runtime", "tool-registry", "tool-executor", "memory", "evaluator"}
        routes = [replace(route, peers=everyone) for route in routes]
    case "plain-tls":
        demanding = grpc.dynamic_ssl_server_credentials
        grpc.dynamic_ssl_server_credentials = lambda first, again, **_: demanding(first, again)
        mesh.admit = lambda call, peers: asyncio.sleep(0)
    case "stock-settings":
        mesh.OPTIONS.clear()
    case "retries-writes":

        async def twice(self, call):
            first = await http(self, call)
            return await http(self, call) if first.HasField("unknown") else first

        executor.Executor.http = twice
    case "outlives-its-caller":
        executor.Executor.http = lambda self, call: asyncio.shield(http(self, call))
    case _:
        sys.exit(f"there is no fault {fault}")

mesh.run(mesh.listening(routes) if service == "memory" else executor.Executor().listening())
