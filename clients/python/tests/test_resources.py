"""`apply` must read a file as `reins apply` does."""

import json

import reins
from meshes import MeshCase
from reins import v1
from support import ROOT

SPELLINGS = """
- kind: model
  name: 007
  api: OpenAI_Chat
  base_url: http://127.0.0.1:1/v1
  model: 1.10
- &tool
  kind: Tool
  name: 查询
  description: |
    Two
    lines
  effect: idempotent-write
  trusted_output: yes
  timeout: 1m 30s
  approval_timeout: 1.5 hours
  max_output_bytes: 200_000
  roles: [no, 1]
  approver_role:
  parameters:
    type: object
    properties:
      on: {enum: [yes, 007, "1", 1.50, 1e3, .5, true, True, null, 2030-01-31, 12:30, 😀]}
  http: {url: "http://127.0.0.1:1/", body_arguments: [], headers: {X-Version: 2.0}}
- <<: *tool
  name: pasted
  parameters: '{"type": "object", "properties": {"n": {"maximum": 1.0}}}'
---
"""


class Resources(MeshCase):
    def file(self, text, name="resources.yaml", **how):
        (self.folder / name).write_text(text, **how)
        return self.folder / name

    def assert_read_as_the_command_line_does(self, *paths):
        self.reins("apply", "-f", *paths)
        changes = {result.change for result in self.client.apply(*paths, dry_run=True)}
        self.assertEqual(changes, {v1.CHANGE_UNCHANGED})

    def test_the_examples_are_read_as_the_command_line_reads_them(self):
        self.addCleanup(self.reins, "apply", "-f", ROOT / "clients/python/tests/agents.yaml")
        for path in ("demo", "support", "plan.yaml", "models/scripted.yaml"):
            with self.subTest(path):
                self.assert_read_as_the_command_line_does(ROOT / "examples" / path)

    def test_so_is_each_spelling_however_the_file_was_saved(self):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
            with self.subTest(encoding):
                file = self.file(SPELLINGS, encoding=encoding, newline="\r\n")
                self.assert_read_as_the_command_line_does(file)

    def test_json_and_a_dictionary_mean_the_same(self):
        agent = {"kind": "Agent", "name": "😀", "model": "main", "limits": {"max_turns": 3}}
        self.assert_read_as_the_command_line_does(
            self.file(json.dumps(agent, indent="\t"), "a.json")
        )
        self.assertEqual(self.client.apply(agent)[0].change, v1.CHANGE_UNCHANGED)

    def test_problems_are_reported_together_with_their_lines(self):
        file = self.file(
            "kind: Agent\nname: a\ninstrutions: Help\nlimits:\n  timeout: 30\n"
            "  max_turns: 99999999999\ntools: all\n---\nkind: Agnet\n---\nkind: Tool\n"
        )
        with self.assertRaises(ValueError) as refused:
            self.client.apply(file)
        lines = str(refused.exception).replace(str(file), "").splitlines()
        expected = [
            "nothing was applied",
            ":3: unknown key `instrutions`; did you mean `instructions`?",
            ":5: limits.timeout: expected a duration with its unit",
            ":6: limits.max_turns: Value out of range",
            ":7: tools: expected a list",
            ":9: unknown kind `Agnet`; did you mean `Agent`?",
            ":11: expected a `name` for this Tool",
        ]
        for line, start in zip(lines, expected, strict=True):
            self.assertTrue(line.startswith(start), line)

    def test_a_file_that_cannot_be_read_is_refused_with_the_cause(self):
        tool = "kind: Tool\nname: t\nparameters:\n"
        levels = [f"  k{n}: &k{n} [{f'*k{n - 1},' * 9}]\n" for n in range(1, 12)]
        for complaint, text in {
            ":3: invalid YAML: the key `name` appears twice": "kind: Agent\nname: a\nname: b\n",
            ":2: invalid YAML": "kind: Agent\n\tname: a\n",
            "found no resource": "# nothing\n",
            "convert it with `reins apply`": '{"mcpServers": {}}',
            "over 500,000 values": tool + "  k0: &k0 a\n" + "".join(levels),
            "over 64 levels": tool + "  a: &a [*a]\n",
            "nesting depth": tool + "  a: " + "[" * 200_000 + "]" * 200_000,
            "larger than 16 MiB": "#" * (17 << 20),
        }.items():
            with self.subTest(complaint), self.assertRaisesRegex(ValueError, complaint):
                self.client.apply(self.file(text))
        with self.assertRaisesRegex(ValueError, "save it as UTF-8"):
            self.client.apply(self.file("name: 张三\n", encoding="gbk"))

    def test_the_gateways_refusal_names_the_field(self):
        with self.assertRaises(reins.ApiError) as refused:
            self.client.apply({"kind": "Agent", "name": "a", "model": "absent"})
        self.assertEqual(list(refused.exception.fields), ["resources[0].model"])
