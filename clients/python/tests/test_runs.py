"""Running, streaming and steering agents on a real mesh."""

import asyncio
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

from grpc import StatusCode

import reins
from meshes import MeshCase
from reins import v1


def png(padding=0):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0\0"))
    note = chunk(b"tEXt", b"note\0" + b"x" * padding)
    return b"\x89PNG\r\n\x1a\n" + header + note + pixels + chunk(b"IEND", b"")


class Runs(MeshCase):
    def test_a_run_returns_its_answer_and_text_stays_text(self):
        text = """张三 said "$(no)" \\n and {'left'}"""
        self.assertEqual(self.client.run("assistant", text).output, f"You said {text}")

    def test_turns_share_a_conversation_and_users_do_not(self):
        li, ann = self.client.for_user("li"), self.client.for_user("ann")
        run = li.run("assistant", "tea", conversation_id="chat")
        self.assertIn("tea", li.run("assistant", "history", conversation_id="chat").output)
        ann.run("assistant", "milk", conversation_id="chat")
        self.assertNotIn("tea", ann.run("assistant", "history", conversation_id="chat").output)
        with self.assertRaises(reins.ApiError) as refused:
            ann.wait(run)
        self.assertEqual(refused.exception.reason, "RUN_NOT_FOUND")

    def test_a_users_client_never_acts_as_the_credential(self):
        li = self.client.for_user("li")
        for complaint, attempt in {
            "cannot act for an end user": li.api.list_keys,
            "only for 'li'": lambda: li.api.list_runs(on_behalf_of={"user": "ann"}),
            "acts only": lambda: li.for_user("ann"),
            "is empty": lambda: self.client.for_user(""),
        }.items():
            with self.subTest(complaint), self.assertRaisesRegex(ValueError, complaint):
                attempt()

    def test_options_reach_the_run(self):
        run = self.client.run(
            "planner",
            "plan",
            variables={"plan": "gold", "seats": 3},
            spec=v1.RunSpec(labels={"source": "test"}),
        )
        self.assertIn("gold for 3", run.output)
        self.assertEqual(run.labels, {"source": "test"})
        with self.assertRaisesRegex(TypeError, "no option session"):
            self.client.run("assistant", "hello", session="chat")

    def test_a_failed_or_cancelled_run_raises(self):
        with self.assertRaisesRegex(reins.RunError, "out of order") as failed:
            self.client.run("assistant", "fail")
        self.assertEqual(failed.exception.run.ending, v1.ENDING_MODEL_REFUSED)
        run = self.client.run("assistant", "call stamp text=a")
        self.client.cancel(run)
        with self.assertRaisesRegex(reins.RunError, "was cancelled"):
            self.client.wait(run, through_waits=True)

    def test_a_refusal_names_its_field(self):
        with self.assertRaises(reins.ApiError) as refused:
            self.client.run("assistant", "hello", time_zone="Mars/Olympus")
        self.assertEqual(refused.exception.code, StatusCode.INVALID_ARGUMENT)
        self.assertEqual(list(refused.exception.fields), ["spec.time_zone"])

    def test_a_call_is_approved_or_denied(self):
        for text in ("call stamp text=a", "delegate"):
            run = self.client.run("assistant", text)
            self.assertEqual([call.tool for call in run.pending_calls], ["stamp"])
            self.assertEqual(self.client.wait(run).pending_calls, run.pending_calls)
            self.client.approve(run.pending_calls[0])
            self.assertRegex(self.client.wait(run).output, '"(a|child)"')
        run = self.client.run("assistant", "call stamp text=a")
        self.client.deny(run.pending_calls[0], "not today")
        self.assertIn("not today", self.client.wait(run).output)

    def test_of_two_calls_the_second_still_waits(self):
        run = self.client.run("assistant", "both stamp stamp")
        first, second = run.pending_calls
        self.client.approve(first)
        self.assertEqual(list(self.client.wait(run).pending_calls), [second])

    def test_a_question_is_answered_and_a_message_withdraws_one(self):
        run = self.client.run("assistant", "ask")
        self.client.answer(run.pending_calls[0], "M")
        self.assertEqual(self.client.wait(run).output, "M")
        run = self.client.run("assistant", "ask")
        self.client.send(run, "never mind", withdraw=True)
        self.assertIn("never mind", self.client.wait(run).output)

    def test_a_stream_stops_at_a_wait_and_goes_on_after_it(self):
        stream = self.client.stream("assistant", "call stamp text=a")
        self.assertEqual("".join(stream.text()), "Let me see.")
        self.client.approve(stream.result().pending_calls[0])
        self.assertEqual("".join(stream.text()), stream.result().output)
        whole = "".join(self.client.watch(stream.run_id).text())
        self.assertEqual(whole, f"Let me see.\n\n{stream.result().output}")

    def test_a_call_is_approved_inside_the_loop(self):
        sequences = []
        stream = self.client.stream("assistant", "call stamp text=a")
        for update in stream:
            if isinstance(update, reins.RunEvent):
                sequences.append(update.sequence)
                for call in update.run_paused.pending_calls:
                    self.client.approve(call)
        self.assertEqual(stream.result().state, v1.RUN_STATE_SUCCEEDED)
        self.assertEqual(sequences, list(range(1, stream.result().last_sequence + 1)))

    def test_a_stream_can_stay_open_while_someone_else_decides(self):
        run = self.client.run("assistant", "call stamp text=a")
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(self.client.wait, run, through_waits=True)
            self.assertRaises(TimeoutError, waiting.result, 0.5)
            self.client.approve(run.pending_calls[0])
            self.assertEqual(waiting.result().state, v1.RUN_STATE_SUCCEEDED)

    def test_a_fork_edits_the_message(self):
        run = self.client.run("assistant", "order 6")
        fork = self.client.fork(run, "order 7")
        self.assertEqual((fork.output, fork.source_run_id), ("You said order 7", run.id))

    def test_files_are_attached_and_large_ones_are_uploaded_first(self):
        (self.folder / "note.txt").write_text("张三\r\n", encoding="utf-16")
        run = self.client.run("assistant", "look", attachments=[self.folder / "note.txt"])
        stored = self.client.api.get_attachment(id=run.attachments[0].id).attachment
        self.assertEqual(stored.text, "张三\n")
        large = [reins.Attachment(name=f"{at}.png", data=png((6 << 20) + at)) for at in range(3)]
        run = self.client.start("assistant", "look", attachments=large)
        self.assertEqual([it.media_type for it in run.attachments], ["image/png"] * 3)

    def test_every_page_of_a_list_and_a_plain_stream(self):
        client = self.client.for_user("pages")
        runs = [client.run("assistant", "call stamp text=a").id for _ in range(3)]
        pages = list(client.pages(client.api.list_runs, page_size=2))
        self.assertEqual([run.id for page in pages for run in page.runs], runs[::-1])
        self.assertEqual(next(client.api.watch_pending_calls()).pending_call.run_id, runs[0])

    def test_the_api_has_the_gateways_services_and_no_internal_one(self):
        self.assertTrue(self.client.api.get_status().ready)
        for name in ("list_keys", "search_memories", "list_audit_entries", "create_experiment"):
            self.assertTrue(hasattr(self.client.api, name), name)
        for name in ("execute_tool", "assemble_context", "take_feed", "erase_user", "call_tool"):
            self.assertFalse(hasattr(self.client.api, name), name)

    def test_the_asynchronous_client_does_the_same_on_one_loop_after_another(self):
        client = reins.AsyncClient()

        async def converse(text):
            stream = client.stream("assistant", f"call stamp text={text}")
            said = [piece async for piece in stream.text()]
            await client.approve((await stream.result()).pending_calls[0])
            return "".join(said), (await client.wait(stream.run_id)).output

        async def several():
            return await asyncio.gather(*map(converse, "abc"))

        async def last():
            async with client:
                await client.apply({"kind": "Agent", "name": "late", "model": "main"})
                await client.run("late", "hello")
                pages = client.pages(client.api.list_runs, agent="late")
                return [run.output async for page in pages for run in page.runs]

        for text, (said, output) in zip("abc", asyncio.run(several()), strict=True):
            self.assertEqual(said, "Let me see.")
            self.assertIn(f'"{text}"', output)
        self.assertEqual(asyncio.run(last()), ["You said hello"])

    def test_the_synchronous_client_works_under_a_running_loop(self):
        async def notebook():
            return "".join(self.client.stream("assistant", "hello").text())

        self.assertEqual(asyncio.run(notebook()), "You said hello")
