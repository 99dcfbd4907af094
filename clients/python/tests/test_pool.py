"""Functions that are served as an executor pool. tests/examples has its conformance."""

import asyncio
import json
import unittest
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc

import reins
from meshes import MeshCase
from reins import v1
from reins._pool import Slots
from reins.v1.tool_executor_pb2_grpc import ToolExecutorServiceStub
from support import PATIENCE

HERE = str(Path(__file__).parent)


class Pools(MeshCase):
    @classmethod
    def up(cls):
        cls.pool, address = cls.serve("tool-executor", "ledger", PYTHONPATH=HERE)
        return super().up(REINS_POOLS=f"python={address}")

    def call(self, tool, client=None, **arguments):
        spec = v1.RunSpec(tool=tool, input=json.dumps(arguments))
        return (client or self.client).api.execute_run(spec=spec).run

    def assert_in_doubt(self, run):
        self.assertEqual([it.kind for it in run.pending_calls], [v1.PENDING_KIND_UNKNOWN_OUTCOME])

    def stub(self, address):
        ca, key, chain = (
            (self.home / "certs/tool-registry" / name).read_bytes()
            for name in ("ca.crt", "tls.key", "tls.crt")
        )
        options = [
            ("grpc.ssl_target_name_override", "tool-executor.reins.internal"),
            ("grpc.enable_http_proxy", 0),
        ]
        channel = grpc.secure_channel(
            address, grpc.ssl_channel_credentials(ca, key, chain), options
        )
        return ToolExecutorServiceStub(self.enterContext(channel))

    def request(self, name, seconds=PATIENCE, **arguments):
        deadline = datetime.now(UTC) + timedelta(seconds=seconds)
        return v1.ExecuteToolRequest(
            tenant="default", name=name, arguments=json.dumps(arguments), deadline=deadline
        )

    def test_an_agent_calls_a_write_after_its_approval(self):
        self.client.apply({"kind": "Agent", "name": "clerk", "model": "main", "tools": ["pay"]})
        run = self.client.run("clerk", "call pay text=张三")
        self.client.approve(run.pending_calls[0])
        self.assertIn("paid 张三", self.client.wait(run).output)

    def test_a_tool_knows_its_caller(self):
        run = self.call("whoami", self.client.for_user("li", ["user", "finance"]))
        tenant, user, roles, has_key = json.loads(run.output)
        self.assertEqual((tenant, user, has_key), ("default", "li", True))
        self.assertEqual(sorted(roles), ["finance", "user"])

    def test_by_default_another_tenant_has_none_of_the_tools(self):
        key = json.loads(
            self.reins("keys", "create", "--tenant", "other", "--role", "admin", "--json")
        )
        with reins.Client(api_key=key["secret"]) as other:
            self.assertEqual(list(other.api.list_tools().tools), [])
        self.assertIn("whoami", [tool.name for tool in self.client.api.list_tools().tools])

    def test_a_write_fails_only_if_it_says_so(self):
        run = self.call("refuse")
        self.assertEqual(run.state, v1.RUN_STATE_FAILED)
        self.assertIn("The account is closed", run.error)
        for kind in ("key", "exit", "timeout"):
            run = self.call("crash", text=kind)
            self.assert_in_doubt(run)
            self.assertNotIn("sesame", str(run))
            self.assertEqual(self.pool.log.read_text().count(f"crashing {kind}\n"), 1)

    def test_a_tool_is_stopped_at_its_deadline(self):
        for tool in ("hang", "poll"):
            self.assert_in_doubt(self.call(tool))
            self.pool.printed(f"{tool} was stopped")

    def test_sigterm_finishes_calls_and_turns_new_ones_away(self):
        pool, address = self.serve("tool-executor", "ledger", PYTHONPATH=HERE)
        stub, gate = self.stub(address), self.folder / "drain"
        held = stub.ExecuteTool.future(self.request("hold", text=str(gate)))
        pool.printed("holding")
        pool.child.terminate()
        pool.printed("draining")
        self.assertIn("draining", stub.ExecuteTool(self.request("whoami")).busy)
        gate.touch()
        self.assertEqual(held.result().output, "released")
        self.assertEqual(pool.child.wait(PATIENCE), 0)

    def test_a_thread_keeps_its_slot_past_its_deadline_and_cannot_outlast_the_drain(self):
        limits = {"REINS_MAX_CALLS": "1", "REINS_DRAIN_TIMEOUT": "1s"}
        pool, address = self.serve("tool-executor", "ledger", PYTHONPATH=HERE, **limits)
        stub = self.stub(address)
        self.assertIn("invalid arguments: text", stub.ExecuteTool(self.request("pay")).error)
        self.assertTrue(stub.ExecuteTool(self.request("hold", seconds=2, text="never")).unknown)
        self.assertTrue(stub.ExecuteTool(self.request("whoami")).busy)
        self.assertEqual(pool.stop(), 0)

    def test_a_pool_runs_inside_an_applications_loop_with_the_local_certificates(self):
        @reins.tool(effect="read")
        async def echo(text: str):
            """Echoes."""
            return text

        async def application():
            async with reins.Pool([echo]).listening("127.0.0.1:0") as address:
                request = self.request("echo", text="茶茶")
                request.max_output_bytes = 4
                return await asyncio.to_thread(self.stub(address).ExecuteTool, request)

        self.assertEqual(
            asyncio.run(application()), v1.ExecuteToolResponse(output="茶", truncated=True)
        )


class Sharing(unittest.TestCase):
    def test_a_user_and_then_a_tenant_leave_room_for_others(self):
        slots = Slots(100)
        self.assertEqual(sum(slots.take("a", "li") for _ in range(100)), 80)
        self.assertEqual(sum(slots.take("a", str(user)) for user in range(100)), 10)
        self.assertTrue(slots.take("b", "li"))
