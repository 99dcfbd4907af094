"""Chat Completions, with OpenAI's own Python package, used as chat UIs use it."""

import re

import openai
import pydantic

from shop import Shop

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}


def user(content):
    return {"role": "user", "content": content}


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
        self.create(*opening, {"role": "assistant", "content": "Edited"}, user("Two"))
        self.assertEqual(
            self.said(), [("user", "say One"), ("assistant", "Edited"), ("user", "Two")]
        )
        self.assertTrue(self.prompt()["messages"][0]["content"].endswith("Be brief."))

    def test_a_stream_has_the_text_the_usage_and_no_call_of_the_agents(self):
        whole = self.stream(user("do find {}"), stream_options={"include_usage": True})
        message = whole.choices[0].message
        self.assertRegex(message.content, r"(?s)^One moment\.\n\n.*find is done")
        self.assertEqual((message.tool_calls, whole.usage.total_tokens), (None, 220))

    def test_the_callers_function_continues_its_run(self):
        order = user("do ship {} | weather {}")
        asked = self.stream(order, tools=[WEATHER]).choices[0]
        self.assertEqual(asked.finish_reason, "tool_calls")
        result = {"role": "tool", "tool_call_id": asked.message.tool_calls[0].id, "content": "rain"}
        done = self.create(order, asked.message, result, tools=[WEATHER])
        self.assertIn("rain", done.message.content)
        self.assertEqual(len(self.received("/ship")), 1)
        self.create(order, asked.message, result, done.message, user("Thanks"), tools=[WEATHER])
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
        class Order(pydantic.BaseModel):
            number: int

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
