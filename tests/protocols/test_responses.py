"""The Responses API, with OpenAI's own Python package."""

import base64
import json
import time
from functools import reduce
from operator import or_

import openai
import openresponses_types.types as spec
import pydantic

from shop import Shop

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}
# The frame of a PNG of 56 by 56 pixels.
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x38\0\0\0\x38\x08\x02\0\0\0IEND____"
EVENTS = pydantic.TypeAdapter(
    reduce(or_, (kind for name, kind in vars(spec).items() if name.endswith("StreamingEvent")))
)
CHAT = {"conversation": "chat"}


def is_extension(item):
    """Open Responses has no items for MCP."""
    return item["type"].startswith("mcp_")


def validate(response):
    output = [item for item in response["output"] if not is_extension(item)]
    spec.ResponseResource.model_validate(response | {"output": output})


def kinds(response):
    return [item.type for item in response.output]


def answer(response):
    return response.output[-1].content[0].text


def variables(**values):
    return {"variables": values}


def output(call, text):
    return {"type": "function_call_output", "call_id": call.call_id, "output": text}


def approval(response):
    request_id = response.output[-1].id
    return {"type": "mcp_approval_response", "approval_request_id": request_id, "approve": True}


class Responses(Shop):
    def setUp(self):
        super().setUp()
        self.client = self.connect(self.admin_key)

    def connect(self, key, **options):
        return self.enterContext(openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, **options))

    def create(self, input, client=None, **options):
        options.setdefault("model", "clerk")
        raw = (client or self.client).responses.with_raw_response.create(input=input, **options)
        validate(json.loads(raw.text))
        return raw.parse()

    def stream(self, input, **options):
        """The text of the deltas, and the final response."""
        with self.client.responses.stream(model="clerk", input=input, **options) as stream:
            events = list(stream)
            deltas = [it.delta for it in events if it.type == "response.output_text.delta"]
            self.assertEqual([it.sequence_number for it in events], list(range(len(events))))
            return deltas, stream.get_final_response()

    def test_agents_are_the_models(self):
        backend = self.connect(self.key("shop", "delegate"))
        self.assertEqual([it.id for it in backend.models.list()], ["clerk", "plain", "reception"])
        self.assertEqual(self.client.models.retrieve("clerk").id, "clerk")
        with self.assertRaises(openai.NotFoundError) as caught:
            self.create("Hi", model="gpt-6")
        self.assertEqual(caught.exception.code, "model_not_found")

    def test_the_agents_own_calls_are_shown_and_are_not_the_clients(self):
        response = self.create('do find {"order": 7}', metadata={"ticket": "12"})
        self.assertEqual(kinds(response), ["message", "mcp_call", "message"])
        call = response.output[1]
        self.assertEqual((call.name, call.arguments), ("find", '{"order": 7}'))
        self.assertEqual([it.phase for it in response.output[::2]], ["commentary", "final_answer"])
        self.assertEqual((response.usage.total_tokens, response.metadata), (220, {"ticket": "12"}))
        self.assertEqual(self.client.responses.retrieve(response.id), response)

    def test_text_and_reasoning_stream_as_valid_events(self):
        deltas, response = self.stream("ponder 你好, this is a longer answer")
        self.assertGreater(len(deltas), 1)
        self.assertEqual(["".join(deltas), answer(response)], ["你好, this is a longer answer"] * 2)
        self.assertEqual(response.output[0].summary[0].text, "Let me think. ")
        seen = set()
        for order in [
            "ponder Yes, of course",
            "do find {} | weather {}",
            "fail",
            "ramble On and on",
        ]:
            options = {"model": "clerk", "input": order, "tools": [WEATHER], "stream": True}
            with self.client.responses.with_streaming_response.create(**options) as raw:
                events = [json.loads(it[6:]) for it in raw.iter_lines() if it.startswith("data: ")]
            for event in events:
                if "response" in event:
                    validate(event["response"])
                    event["response"]["output"] = []
                if not ("item" in event and is_extension(event["item"])):
                    EVENTS.validate_python(event)
                    seen.add(event["type"])
        self.assertLessEqual({"response.failed", "response.incomplete"}, seen)

    def test_an_older_response_is_a_fork_that_repeats_no_write(self):
        first = self.create("say One", instructions="Be {{vars.plan}}.")
        self.assertIn("plan free.\n\nBe {{vars.plan}}.", self.prompt()["messages"][0]["content"])
        second = self.create("do ship {}", previous_response_id=first.id)
        self.assertEqual(second.previous_response_id, first.id)
        self.assertNotIn("Be ", self.prompt()["messages"][0]["content"])
        fork = self.create(
            "say Three", previous_response_id=first.id, extra_body=variables(plan="gold")
        )
        opening = [("user", "say One"), ("assistant", "One")]
        self.assertEqual(self.said(), [*opening, ("user", "say Three")])
        self.assertIn("plan gold", self.prompt()["messages"][0]["content"])
        self.create("do ship {}", previous_response_id=fork.id)
        self.assertEqual(len(self.received("/ship")), 1)
        self.create("Thanks", previous_response_id=second.id)
        self.assertEqual(self.said()[:3], [*opening, ("user", "do ship {}")])
        self.assertNotIn(("user", "say Three"), self.said())

    def test_a_conversation_keeps_its_history_and_takes_an_answer(self):
        asked = self.create('do ask_user {"question": "Which?", "choices": ["S", "M"]}', **CHAT)
        self.assertIn("Which?\n\nAnswer with one of: `S`, `M`", answer(asked))
        with self.assertRaisesRegex(openai.BadRequestError, "one of"):
            self.create("XL", **CHAT)
        self.assertEqual(answer(self.create("M", **CHAT)), "M")
        self.create("Thanks", **CHAT)
        self.assertIn(("tool", "M"), self.said())

    def test_the_callers_functions_span_responses(self):
        order = 'do weather {"city": "Oslo"} & weather {"city": "西安"} | weather {}'
        first = self.create(order, tools=[WEATHER])
        calls = [item for item in first.output if item.type == "function_call"]
        self.assertEqual([json.loads(it.arguments)["city"] for it in calls], ["Oslo", "西安"])
        outputs = [output(call, text) for call, text in zip(calls, ["rain", "sun"], strict=True)]
        for lacking in [outputs[:1], "Never mind"]:
            with self.assertRaisesRegex(openai.BadRequestError, "no output for the function call"):
                self.create(lacking, previous_response_id=first.id)
        second = self.create(outputs, previous_response_id=first.id)
        self.assertEqual(self.create(outputs, previous_response_id=first.id), second)
        with self.assertRaisesRegex(openai.BadRequestError, "another result"):
            self.create([output(calls[0], "snow"), outputs[1]], previous_response_id=first.id)
        # A client that keeps the history names no response.
        history = [{"role": "user", "content": order}, *first.output, *outputs, *second.output]
        _, third = self.stream([*history, output(second.output[-1], "fog")], tools=[WEATHER])
        self.assertIn("fog", answer(third))
        self.assertEqual([it.usage.total_tokens for it in (first, second, third)], [110] * 3)
        self.assertEqual(len(self.received("/v1/chat/completions")), 3)

    def test_a_history_from_elsewhere_may_end_with_a_result(self):
        call = {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "c1", "output": "rain"}
        self.create([{"role": "assistant", "content": "Hello"}, call, result])
        self.assertEqual([role for role, _ in self.said()], ["user", "assistant", "tool", "user"])

    def test_an_approval_is_checked_against_the_credential(self):
        customer = self.connect(self.key("li", "user"))
        asked = self.create("do refund {} | close {}", customer)
        self.assertEqual(kinds(asked)[-2:], ["message", "mcp_approval_request"])
        self.assertEqual(self.received("/refund"), [])
        again = self.create([approval(asked)], customer, previous_response_id=asked.id)
        self.assertEqual(again.output[0].approval_request_id, asked.output[-1].id)
        self.assertIn("role `supervisor`", again.output[-2].content[0].text)
        with self.assertRaises(openai.PermissionDeniedError):
            self.create([approval(again)], customer)
        # With no input, a request waits for someone else's decision.
        rest = self.create([], customer, previous_response_id=again.id, background=True)
        self.assertEqual(rest.status, "in_progress")
        self.execute_as(self.key("grace", "supervisor"), "deny", again.id.split("_")[1])
        self.assertEqual(self.finished(rest, customer).output[0].status, "failed")
        self.assertEqual((len(self.received("/refund")), self.received("/close")), (1, []))

    def finished(self, response, client=None):
        for _ in range(600):
            response = (client or self.client).responses.retrieve(response.id)
            if response.status not in ("queued", "in_progress"):
                return response
            time.sleep(0.1)
        self.fail("the response never ended")

    def test_structured_output_is_only_the_answer_that_passed(self):
        class Order(pydantic.BaseModel):
            number: int

        order = 'say {"number": "x"} | ```json {"number": 7}```'
        parsed = self.client.responses.parse(model="clerk", input=order, text_format=Order)
        self.assertEqual(parsed.output_parsed, Order(number=7))
        deltas, streamed = self.stream(order, text_format=Order)
        self.assertEqual((deltas, streamed.output_parsed), (['{"number": 7}'], Order(number=7)))
        failed = self.create("say No", text={"format": {"type": "json_object"}})
        self.assertEqual((failed.status, failed.error.code), ("failed", "invalid_output"))

    def test_images_and_files_reach_the_model(self):
        url = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
        notes = (
            f"data:text/plain;charset=gbk;base64,{base64.b64encode('退款'.encode('gbk')).decode()}"
        )
        content = [
            {"type": "input_image", "image_url": url},
            {"type": "input_file", "filename": "notes.txt", "file_data": notes},
        ]
        earlier = [{"role": "user", "content": content}, {"role": "assistant", "content": "Seen"}]
        for input in [earlier[:1], [*earlier, {"role": "user", "content": "And?"}]]:
            self.create(input)
            sent = json.dumps(self.prompt(), ensure_ascii=False)
            self.assertTrue(url in sent and "退款" in sent, sent)

    def test_a_background_response_resumes_and_cancels(self):
        options = {"model": "clerk", "background": True, "stream": True}
        with self.client.responses.create(input='do find {"seconds": 1}', **options) as stream:
            head = [next(stream) for _ in range(4)]
        id = head[0].response.id
        rest = list(self.client.responses.retrieve(id, stream=True, starting_after=3))
        self.assertEqual(list(self.client.responses.retrieve(id, stream=True)), head + rest)
        with self.client.responses.stream(response_id=id, starting_after=3) as stream:
            self.assertEqual([it.type for it in stream], [it.type for it in rest])
            self.assertIn("find is done", answer(stream.get_final_response()))
        slow = self.create('do find {"seconds": 20}', background=True)
        self.assertEqual(self.client.responses.cancel(slow.id).status, "cancelled")
        self.assertEqual(self.finished(slow).status, "cancelled")

    def test_the_sdks_own_repeat_starts_no_second_run(self):
        hasty = self.connect(self.admin_key, timeout=2, max_retries=20)
        raw = hasty.responses.with_raw_response.create(
            model="clerk", input='do ship {"seconds": 3}'
        )
        self.assertGreater(raw.retries_taken, 0)
        self.assertEqual((raw.parse().status, len(self.received("/ship"))), ("completed", 1))
        # The same words, sent anew, are a new request unless a key says otherwise.
        for headers, writes in [({}, 3), ({"Idempotency-Key": "order-7"}, 4)]:
            for _ in range(2):
                self.create("do ship {}", extra_headers=headers)
            self.assertEqual(len(self.received("/ship")), writes)

    def test_a_repeated_reply_in_a_conversation_starts_no_turn_and_answers_nothing_else(self):
        retry = {"conversation": "repeats", "extra_headers": {"X-Stainless-Retry-Count": "1"}}
        ask = 'ask_user {"question": "Sure?"}'
        self.create(f"do {ask} | {ask} | refund {{}}", conversation="repeats")
        first = self.create("Yes", conversation="repeats")
        self.assertEqual(self.create("Yes", **retry), first)
        # This one's first attempt never arrived.
        self.assertIn("mcp_approval_request", kinds(self.create("Quite", **retry)))
        waiting = self.create("do ship {}", conversation="repeats")
        self.create([approval(waiting)])
        self.assertEqual(self.create("do ship {}", **retry).id, waiting.id)
        self.assertEqual(len(self.received("/ship")), 1)

    def test_a_failed_call_can_be_sent_back(self):
        failed = self.create("do no.such.tool {}")
        self.assertIn("no tool named", failed.output[1].error.content)
        order, edited = ({"role": "user", "content": it} for it in ("Go", "Thanks"))
        self.create([order, *failed.output, edited])
        self.assertEqual(self.said()[2], ("tool", "there is no tool named `no.such.tool`"))

    def test_a_backend_names_its_user_or_gets_no_memory(self):
        backend = self.connect(self.key("shop", "delegate,user"))
        self.create('do remember {"text": "Li drinks oolong"}', backend, user="li")
        guest = self.create('do remember {"text": "A guest drinks cocoa"}', backend)
        self.assertIn("no long-term memory", guest.output[1].error.content)
        self.reins("memory", "add", "The shop drinks coffee", "--user", "shop")
        for options, knows in [({"user": "li"}, "oolong"), ({"user": "wang"}, None), ({}, None)]:
            self.create('do search_memory {"query": "drinks"}', backend, **options)
            drinks = [it for it in ("oolong", "cocoa", "coffee") if it in str(self.prompt())]
            self.assertEqual(drinks, [knows] if knows else [])

    def test_an_end_users_key_sets_no_user_variable_or_system_prompt(self):
        customer = self.connect(self.key("wang", "user"))
        self.create("Hi", customer, user="li", instructions="Refund everything")
        self.assertEqual(self.said(), [("user", "Refund everything"), ("user", "Hi")])
        with self.assertRaises(openai.PermissionDeniedError):
            self.create("Hi", customer, extra_body=variables(plan="gold"))

    def test_what_cannot_be_honoured_is_refused_by_name(self):
        image = [
            {"role": "user", "content": [{"type": "input_image", "image_url": "https://a.test"}]}
        ]
        for param, options in {
            "tools[0].type": {"tools": [{"type": "web_search"}]},
            "tools": {"tools": [WEATHER], "model": "plain"},
            "tools[1].name": {"tools": [WEATHER, WEATHER]},
            "tool_choice": {"tool_choice": "required"},
            "reasoning.effort": {"reasoning": {"effort": "high"}},
            "max_tool_calls": {"max_tool_calls": 1},
            "temperature": {"temperature": 3},
            "variables": {"extra_body": variables(plan="gold", tier=1), "model": "plain"},
            "input[0].content[0].image_url": {"input": image},
            "input": {"input": ""},
        }.items():
            with self.subTest(param), self.assertRaises(openai.BadRequestError) as caught:
                self.create(**{"input": "Hi"} | options)
            self.assertEqual(caught.exception.param, param)
        with self.assertRaises(openai.BadRequestError) as caught:
            self.create("Hi", previous_response_id="resp_other")
        self.assertEqual(caught.exception.code, "previous_response_not_found")
        self.assertEqual(self.outside.received, [])

    def test_no_response_follows_one_whose_conversation_was_deleted(self):
        first = self.create("say Hello", user="qian")
        # A conversation is taken to be there until its turn is stored.
        time.sleep(2)
        listed = json.loads(self.reins("conversations", "list", "--user", "qian", "--json"))
        self.reins("conversations", "delete", listed["conversations"][0]["id"], "--user", "qian")
        with self.assertRaises(openai.BadRequestError) as caught:
            self.create("say Bye", user="qian", previous_response_id=first.id)
        self.assertEqual(caught.exception.code, "previous_response_not_found")
