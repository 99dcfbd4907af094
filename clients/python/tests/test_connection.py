"""Finding the gateway, and what is sent again when a call breaks."""

import os
import signal
from unittest import mock

from google.protobuf import json_format
from grpc import StatusCode

import reins
from meshes import MeshCase
from reins import v1


class Connecting(MeshCase):
    def remote(self):
        return {
            "REINS_SERVER": (self.home / "address").read_text().strip(),
            "REINS_API_KEY": (self.home / "admin.key").read_text(),
            "REINS_CA": str(self.home / "certs/ca.crt"),
            "REINS_HOME": str(self.folder / "absent"),
        }

    def test_the_variables_name_a_remote_gateway_and_a_home_goes_before_them(self):
        with mock.patch.dict(os.environ, self.remote()), reins.Client() as client:
            self.assertEqual(client.api.get_status().caller.user, "admin")
        with (
            mock.patch.dict(os.environ, self.remote() | {"REINS_API_KEY": "another mesh's"}),
            reins.Client(home=self.home) as client,
        ):
            self.assertEqual(client.api.get_status().caller.user, "admin")

    def test_each_mistake_is_told_at_once_with_its_remedy(self):
        server, key, ca, absent = self.remote().values()
        for complaint, settings in {
            "needs an `api_key`": {"server": server},
            "speaks only TLS": {"server": "http://127.0.0.1:1", "api_key": key},
            "no mesh runs in": {"home": absent},
            "key is empty": {"api_key": ""},
            "UNAUTHENTICATED": {"api_key": lambda: "wrong"},
            "cannot reach.*check `server` and `ca`": {"server": server, "api_key": key},
            "cannot reach": {"server": server, "api_key": key, "ca": ca, "server_name": "other"},
        }.items():
            with (
                self.subTest(complaint),
                self.assertNoLogs("reins", "INFO"),
                self.assertRaisesRegex((ValueError, reins.ApiError), complaint),
            ):
                reins.Client(**settings).run("assistant", "hello")

    def test_a_gateway_that_would_drop_new_fields_is_refused(self):
        proxy, client = self.proxied()
        proxy.hides_version = True
        with self.assertRaisesRegex(reins.ApiError, "older than this package"):
            client.run("assistant", "hello")
        self.assertEqual(proxy.calls, ["GetStatus"])

    def test_a_lost_answer_starts_no_second_run(self):
        proxy, client = self.proxied()
        proxy.lose_first_answer("StreamRun", "CreateRun", "ForkRun")
        client = client.for_user("once")
        client.fork(client.run("assistant", "hello"))
        client.start("assistant", "hello")
        for method in ("StreamRun", "CreateRun", "ForkRun"):
            self.assertEqual(proxy.calls.count(method), 2, method)
        self.assertEqual(len(self.runs_of("once")), 3)

    def test_a_write_that_is_not_safe_to_repeat_is_sent_once(self):
        proxy, client = self.proxied()
        proxy.lose_first_answer("CreateMemory", "DecideCall")
        run = client.run("assistant", "call stamp text=a")
        with self.assertRaisesRegex(reins.ApiError, "lost the answer"):
            client.api.create_memory(memory={"text": "The harbour opens at dawn"})
        with self.assertRaisesRegex(reins.ApiError, "lost the answer"):
            client.api.decide_call(run_id=run.id, decision=v1.DECISION_APPROVE)
        self.assertEqual(proxy.calls[-2:], ["CreateMemory", "DecideCall"])

    def test_a_write_of_the_callers_runs_once_though_answers_are_lost(self):
        proxy, client = self.proxied()
        proxy.lose_first_answer("ClaimCall", "CompleteCall", "GetRun")
        notes = []

        @reins.tool
        def note(text: str):
            """Keeps a note."""
            notes.append((text, proxy.calls[-2:]))

        self.assertIn("Done.", client.run("assistant", "call note text=a", tools=[note]).output)
        self.assertEqual(notes, [("a", ["ClaimCall", "ClaimCall"])])
        self.assertEqual(proxy.calls.count("CompleteCall"), 2)

    def test_a_stream_that_keeps_breaking_gives_everything_once(self):
        proxy, client = self.proxied()
        proxy.breaks = lambda method, passed: passed > len(proxy.calls) % 3
        updates = list(stream := client.stream("assistant", "a b c d e f g h"))
        self.assertGreater(proxy.calls.count("WatchRun"), 1)
        text = "".join(it.text for it in updates if isinstance(it, reins.Text))
        self.assertEqual(text, "You said a b c d e f g h")
        sequences = [it.sequence for it in updates if isinstance(it, reins.RunEvent)]
        self.assertEqual(sequences, list(range(1, stream.result().last_sequence + 1)))

    def test_a_rewound_journal_is_read_again_and_its_text_is_not_repeated(self):
        run = self.client.run("assistant", "call stamp text=a")
        self.client.approve(run.pending_calls[0])
        run = self.client.wait(run)
        proxy, client = self.proxied()
        proxy.reason = "JOURNAL_REWOUND"
        proxy.breaks = lambda _, passed: (
            passed == run.last_sequence - 1 and proxy.calls.count("WatchRun") == 1
        )
        updates = list(client.watch(run))
        sequences = [it.sequence for it in updates if isinstance(it, reins.RunEvent)]
        self.assertEqual(sequences.count(1), 2)
        texts = [it.text for it in updates if isinstance(it, reins.Text)]
        self.assertEqual(texts, ["Let me see.", run.output])

    def test_a_client_that_gives_up_says_how_to_find_the_run(self):
        proxy, client = self.proxied(retry_for=0.5)
        proxy.breaks = lambda method, _: method == "StreamRun"
        with self.assertRaises(reins.ApiError) as lost:
            client.for_user("lost").run("assistant", "hello")
        self.assertEqual(lost.exception.code, StatusCode.UNAVAILABLE)
        again = self.client.for_user("lost")
        again.run("assistant", "hello", request_id=lost.exception.request_id)
        self.assertEqual(len(self.runs_of("lost")), 1)

    def test_a_stream_outlives_the_gateway_and_then_the_whole_mesh(self):
        def kill_the_gateway():
            status = v1.GetStatusResponse()
            json_format.Parse(self.reins("status", "--json"), status, ignore_unknown_fields=True)
            os.kill(next(it.pid for it in status.services if it.name == "gateway"), signal.SIGKILL)

        def move_to_another_port():
            self.mesh.stop()
            type(self).mesh = self.up()

        for interrupt in (kill_the_gateway, move_to_another_port):
            stream = self.client.stream("assistant", "call stamp text=a", through_waits=True)
            for update in stream:
                if isinstance(update, reins.RunEvent) and update.HasField("run_paused"):
                    interrupt()
                    self.client.approve(update.run_paused.pending_calls[0])
            self.assertIn('"a"', stream.result().output)
