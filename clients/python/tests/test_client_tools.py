"""Functions that are passed to a run."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import reins
from meshes import MeshCase
from reins import v1
from support import PATIENCE
from test_runs import png


def tool_of(action, **settings):
    def note(text: str):
        """Keeps a note."""
        return action(text)

    return reins.tool(**settings)(note)


def raising(error):
    def action(_):
        raise error

    return action


class ClientTools(MeshCase):
    def call(self, tool, text="a"):
        return self.client.run("assistant", f"call {tool.name} text={text}", tools=[tool])

    def test_a_tool_runs_on_the_callers_thread_and_the_model_sees_its_definition(self):
        seen = []

        @reins.tool(effect="read")
        def shout(text: str, call: reins.Call):
            """Makes a text louder.

            Args:
                text: What to shout
            """
            seen.append((threading.current_thread(), call.user, call.run_id))
            return {"loud": text.upper()}

        run = self.client.for_user("li").run("assistant", "call shout text=茶a", tools=[shout])
        self.assertIn('{"loud":"茶A"}', run.output)
        self.assertEqual(seen, [(threading.current_thread(), "li", run.id)])
        prompt = self.client.api.get_prompt(run_id=run.id, step=1).body
        self.assertRegex(prompt, "Makes a text louder.*What to shout")

    def test_a_write_is_claimed_before_it_runs(self):
        def pending(_):
            calls = self.client.api.list_pending_calls().pending_calls
            return [bool(it.claim_id) for it in calls if "claimed" in it.arguments]

        self.assertIn("[true]", self.call(tool_of(pending), "claimed").output)

    def test_of_many_clients_one_runs_a_write_and_all_get_the_answer(self):
        notes = []
        note = tool_of(notes.append)
        run = self.client.start("assistant", "both note note", tools=[note])
        with ThreadPoolExecutor(6) as threads:
            runs = list(threads.map(lambda _: self.client.wait(run, tools=[note]), range(6)))
        self.assertEqual(sorted(notes), ["one", "two"])
        self.assertEqual({run.state for run in runs}, {v1.RUN_STATE_SUCCEEDED})
        list(self.client.watch(run, tools=[note]))
        self.assertEqual(len(notes), 2)

    def test_a_write_that_raises_is_not_reported_as_failed(self):
        note = tool_of(raising(ConnectionError("reset")))
        with self.assertRaises(reins.OutcomeUnknownError) as doubt:
            self.call(note)
        self.assertIsInstance(doubt.exception.__cause__, ConnectionError)
        call = doubt.exception.call
        run = self.client.wait(call.run_id)
        self.assertEqual([it.status for it in run.calls], [v1.CALL_STATUS_UNSPECIFIED])
        self.client.complete(call, "It had been kept")
        self.assertIn("It had been kept", self.client.wait(run, tools=[note]).output)

    def test_such_a_write_then_waits_for_a_person_and_is_not_run_again(self):
        note = tool_of(raising(ConnectionError()), timeout="3s")
        with self.assertRaises(reins.OutcomeUnknownError) as doubt:
            self.call(note)
        run = self.client.wait(doubt.exception.call.run_id, tools=[note])
        self.assertEqual([it.kind for it in run.pending_calls], [v1.PENDING_KIND_UNKNOWN_OUTCOME])
        self.client.complete(run.pending_calls[0], "It was lost", failed=True)
        self.assertEqual(self.client.wait(run).calls[0].status, v1.CALL_STATUS_FAILED)

    def test_a_write_that_says_that_it_had_no_effect_fails(self):
        run = self.call(tool_of(raising(reins.ToolError("The book is full"))))
        self.assertEqual(run.calls[0].status, v1.CALL_STATUS_FAILED)
        self.assertIn("The book is full", run.output)

    def test_a_read_that_raises_fails_and_keeps_its_text_from_the_model(self):
        with self.assertLogs("reins", "ERROR") as logs:
            run = self.call(tool_of(raising(OSError("password sesame")), effect="read"))
        self.assertIn("OSError", run.output)
        self.assertNotIn("sesame", run.output)
        self.assertIn("sesame", logs.output[0])

    def test_any_result_of_a_write_is_delivered(self):
        for result in ["茶" * (1 << 19), "\ud800", object(), b"\xff", {"a": "\ud800"}]:
            with self.subTest(type(result)):
                run = self.call(tool_of(lambda _, result=result: result))
                self.assertEqual(run.calls[0].status, v1.CALL_STATUS_SUCCEEDED)

    def test_a_result_may_have_an_image(self):
        run = self.call(tool_of(lambda _: ["A chart", reins.Attachment(name="c.png", data=png())]))
        events = self.client.api.list_run_events(run_id=run.id).events
        attached = [it.name for event in events for it in event.call_finished.attachments]
        self.assertEqual(attached, ["c.png"])

    def test_a_tool_runs_beside_a_call_that_needs_approval(self):
        notes = []
        run = self.client.run("assistant", "both stamp note", tools=[tool_of(notes.append)])
        self.assertEqual(([it.tool for it in run.pending_calls], notes), (["stamp"], ["two"]))

    def test_a_fork_does_not_repeat_a_write(self):
        notes = []
        note = tool_of(notes.append)
        fork = self.client.fork(self.call(note), tools=[note])
        self.assertEqual((fork.state, notes), (v1.RUN_STATE_SUCCEEDED, ["a"]))

    def test_a_setting_that_a_run_would_ignore_is_refused(self):
        with self.assertRaisesRegex(ValueError, "has approval, roles.*reins.serve"):
            self.call(tool_of(print, approval="always", roles=["finance"]))

    def test_the_synchronous_client_runs_an_async_tool(self):
        self.assertIn("slept", self.call(tool_of(lambda _: asyncio.sleep(0.01, "slept"))).output)

    def test_the_asynchronous_client_runs_a_steps_calls_at_once(self):
        meeting = threading.Barrier(2, timeout=PATIENCE)

        @reins.tool
        async def greet(text: str):
            """Waits for the other call."""
            await asyncio.to_thread(meeting.wait)
            return "met"

        async def run():
            async with reins.AsyncClient() as client:
                tools = [greet, tool_of(lambda _: meeting.wait())]
                return await client.run("assistant", "both greet note", tools=tools)

        self.assertIn("met", asyncio.run(run()).output)
