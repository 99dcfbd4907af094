"""Chat Completions, with OpenAI's own Python package, used as chat UIs use it."""

import json
import re
import time

import openai
import pydantic

from shop import Shop

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


class Order(pydantic.BaseModel):
    number: int


class Chat(Shop):
    def setUp(self):
        super().setUp()
        client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.admin_key)
        self.completions = self.enterContext(client).chat.completions

    def create(self, *messages, model="clerk", **options):
        return self.completions.create(model=model, messages=messages, **options).choices[0]

    def stream(self, *messages, **options):
        with self.completions.stream(model="clerk", messages=messages, **options) as stream:
            return stream.get_final_completion()

    def test_the_history_is_the_context_and_nothing_is_added_twice(self):
        opening = [{"role": "system", "content": "Be brief."}, user("say One")]
        first = self.create(*opening)
        self.assertEqual((first.message.content, first.finish_reason), ("One", "stop"))
        self.create(*opening, assistant("Edited"), user("Two"))
        self.assertEqual(
            self.said(), [("user", "say One"), ("assistant", "Edited"), ("user", "Two")]
        )
        self.assertTrue(self.prompt()["messages"][0]["content"].endswith("Be brief."))

    def test_a_named_users_history_goes_on_with_its_conversation(self):
        options = {"model": "reception", "user": "li"}
        chat = [user('do repay {"order": 7}')]
        chat += [self.create(*chat, **options).message, chat[0]]
        chat += [self.create(*chat, **options).message, user("do transfer_to_clerk {}")]
        self.assertIn("not submitted again", chat[3].content)
        chat += [self.create(*chat, **options).message, user('do ask_user {"question": "Size?"}')]
        chat += [self.create(*chat, **options).message, user("M")]
        chat += [self.create(*chat, **options).message, user("Thanks")]
        self.create(*chat, **options)
        self.assertIn("You help a customer", self.prompt()["messages"][0]["content"])
        self.assertIn(("tool", "M"), self.said())
        self.assertEqual(self.said().count(("user", "do transfer_to_clerk {}")), 1)

    def test_regenerating_a_later_reply_repeats_no_write(self):
        chat = [user("do find {}")]
        chat += [self.stream(*chat, user="wang").choices[0].message, user("do ship {}")]
        for _ in range(2):
            self.assertIn("ship is done", self.create(*chat, user="wang").message.content)
        self.assertEqual(len(self.received("/ship")), 1)

    def test_only_its_own_users_unedited_history_finds_a_conversation(self):
        order = user("do find {}")
        reply = self.create(order, user="zhao").message
        self.create(order)
        for opening, options, has_call in [
            ([order, reply], {"user": "qian"}, False),
            ([order, reply], {}, False),
            ([order, assistant("Edited")], {"user": "zhao"}, False),
            ([user("Edited"), reply], {"user": "zhao"}, False),
            ([order, reply], {"user": "zhao", "extra_body": {"variables": {"plan": "x"}}}, False),
            ([order, reply], {"user": "zhao"}, True),
        ]:
            self.create(*opening, user("Thanks"), **options)
            self.assertEqual("tool" in dict(self.said()), has_call, (opening, options))

    def test_a_history_outlives_its_conversation(self):
        chat = [user("say Hello"), self.create(user("say Hello"), user="zhou").message]
        # A conversation is taken to be there until its turn is stored.
        time.sleep(2)
        listed = json.loads(self.reins("conversations", "list", "--user", "zhou", "--json"))
        self.reins("conversations", "delete", listed["conversations"][0]["id"], "--user", "zhou")
        self.create(*chat, user("Thanks"), user="zhou")
        self.assertIn(("assistant", "Hello"), self.said())

    def test_an_edit_goes_ahead_while_a_later_turn_waits(self):
        chat = [user("say Hello"), self.create(user("say Hello"), user="sun").message]
        self.create(*chat, user("do refund {}"), user="sun")
        self.assertEqual(self.create(*chat, user("say Bye"), user="sun").message.content, "Bye")
        self.assertIn(("assistant", "Hello"), self.said())

    def test_a_chat_goes_on_after_its_functions_run_was_cancelled(self):
        order = user("do weather {}")
        asked = self.create(order, tools=[WEATHER]).message
        call_id = asked.tool_calls[0].id
        self.reins("runs", "cancel", call_id.split("_")[1])
        again = self.create(order, asked, result(call_id, "rain"), user("say Again"))
        self.assertEqual(again.message.content, "Again")
        self.assertIn("rain", str(self.prompt()))

    def test_calls_from_other_servers_keep_their_results(self):
        chat = []
        for call_id, sky in [("functions.sky:0", "rain"), ("call_0", "snow"), ("call_0", "hail")]:
            call = {
                "id": call_id,
                "type": "function",
                "function": {"name": "a.b", "arguments": "{}"},
            }
            chat += [user("Sky?"), assistant(None) | {"tool_calls": [call]}, result(call_id, sky)]
        self.create(*chat, user("Thanks"))
        results = [it["content"] for it in self.prompt()["messages"] if it["role"] == "tool"]
        self.assertRegex(str(results), "rain.*snow.*hail")

    def test_an_answer_that_was_refused_does_not_spoil_the_next(self):
        chat = [user('do ask_user {"question": "Which?", "choices": ["S", "M"]}')]
        chat += [self.create(*chat).message, user("XL")]
        with self.assertRaisesRegex(openai.BadRequestError, "one of"):
            self.create(*chat)
        self.assertEqual(self.create(*chat, assistant(""), user("M")).message.content, "M")

    def test_a_history_must_end_with_something_to_answer(self):
        with self.assertRaisesRegex(
            openai.BadRequestError, "must end with a message from the user"
        ):
            self.create(user("Hi"), assistant("Half a"))

    def test_a_wait_is_not_taken_for_a_structured_answer(self):
        chat = [user('do ask_user {"question": "Which?"}')]
        asked = self.completions.parse(model="clerk", messages=chat, response_format=Order)
        streamed = self.stream(*chat, response_format=Order)
        for it in (asked, streamed):
            self.assertIn("Which?", it.choices[0].message.refusal)
        done = self.create(*chat, asked.choices[0].message, user('{"number": 7}'))
        self.assertEqual(done.message.content, '{"number": 7}')

    def test_a_stream_has_the_text_the_usage_and_no_call_of_the_agents(self):
        whole = self.stream(user("do find {}"), stream_options={"include_usage": True})
        message = whole.choices[0].message
        self.assertRegex(message.content, r"(?s)^One moment\.\n\n.*find is done")
        self.assertEqual((message.tool_calls, whole.usage.total_tokens), (None, 220))

    def test_the_callers_function_continues_its_run(self):
        order = user("do ship {} | weather {}")
        asked = self.stream(order, tools=[WEATHER]).choices[0]
        self.assertEqual(asked.finish_reason, "tool_calls")
        rain = result(asked.message.tool_calls[0].id, "rain")
        done = self.create(order, asked.message, rain, tools=[WEATHER])
        self.assertIn("rain", done.message.content)
        self.assertEqual(len(self.received("/ship")), 1)
        self.create(order, asked.message, rain, done.message, user("Thanks"), tools=[WEATHER])
        self.assertEqual(
            [it for it, _ in self.said()], ["user", "assistant", "tool", "assistant", "user"]
        )

    def test_text_says_what_waits_and_the_chat_goes_on_afterwards(self):
        chat = [user('do refund {"amount": 80}')]
        chat += [self.create(*chat).message, user("Is it done?")]
        self.assertIn('`refund` with `{"amount": 80}` has not run', chat[1].content)
        chat += [self.create(*chat).message, user("And now?")]
        self.assertIn("waits for approval", chat[3].content)
        self.reins("approve", re.search(r"resp_(\w{32})", chat[3].content)[1])
        self.create(*chat)
        self.assertLessEqual({("user", "Is it done?"), ("user", "And now?")}, set(self.said()))
        self.assertIn("refund is done", str(self.prompt()))
        self.assertEqual(len(self.received("/refund")), 1)

    def test_a_request_for_a_title_runs_no_tool(self):
        self.create(user("do ship {}"), tools=[WEATHER], extra_headers={"X-Reins-Task": "title"})
        self.assertNotIn("tools", self.prompt())
        self.create(user("do ship {}"), tool_choice="none")
        self.assertEqual(self.received("/ship"), [])
        self.create(user("do ship {}"), extra_headers={"X-Reins-Task": ""})
        self.assertEqual(len(self.received("/ship")), 1)

    def test_what_chat_uis_send_is_honoured_or_dropped_on_request(self):
        self.create(user("Hi"), temperature=0.2, top_p=1, presence_penalty=0.5, max_tokens=50)
        sent = {key: self.prompt().get(key) for key in ("temperature", "top_p", "presence_penalty")}
        self.assertEqual(sent, {"temperature": 0.2, "top_p": None, "presence_penalty": 0.5})
        self.assertEqual(self.prompt()["max_completion_tokens"], 50)
        self.assertEqual(self.create(user("Hi"), temperature=0.123).message.content, "OK")
        for headers in [{"X-OpenWebUI-User-Id": "li"}, {"X-Reins-Ignore": "seed, tools"}]:
            self.create(user("Hi"), model="plain", tools=[WEATHER], extra_headers=headers)
            self.assertNotIn("weather", str(self.prompt()))
        for param, value in {"n": 2, "seed": 1, "stop": "\n", "logprobs": True}.items():
            with self.subTest(param), self.assertRaises(openai.BadRequestError) as caught:
                self.create(user("Hi"), **{param: value})
            self.assertEqual(caught.exception.param, param)

    def test_structured_output(self):
        messages = [user('say Seven | {"number": 7}')]
        parsed = self.completions.parse(model="clerk", messages=messages, response_format=Order)
        self.assertEqual(parsed.choices[0].message.parsed, Order(number=7))

    def test_a_failed_run_is_an_error_that_is_not_repeated(self):
        with self.assertRaises(openai.InternalServerError) as caught:
            self.create(user("fail"))
        self.assertEqual(caught.exception.code, "model_error")
        self.assertEqual(len(self.outside.received), 1)
        with self.assertRaisesRegex(openai.APIError, "the model is gone"):
            self.stream(user("fail"))
        cut = self.create(user("ramble On and on and on "))
        self.assertEqual((cut.message.content[:9], cut.finish_reason), ("On and on", "length"))
