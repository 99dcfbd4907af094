"""Imports real descriptions, calls their tools, and has openapi-core judge the requests."""

import json
import random
import re
import subprocess
import threading
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import jsonschema
import yaml
from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.testing import MockRequest
from werkzeug.datastructures import MultiDict

from arguments import Generator
from mesh import MODULES, MeshCase
from support import REINS

EXAMPLES = MODULES / "@readme/oas-examples"
GITHUB = MODULES / "@octokit/openapi/generated/api.github.com.json"
METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")

# What openapi-core 0.23 cannot read: label and matrix paths, an object in a cookie, and bytes or
# styles where a body's schema has a string or a number. The registry's own tests cover these.
BEYOND_VALIDATOR = re.compile(
    r"/(paths_(label|matrix)|cookies_form_non|form_data_|encoding_form$|upload_file$)"
    r"|file-uploads/post_anything_multipart_formdata"
)


class Recorder(BaseHTTPRequestHandler):
    def record(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.last = (self.command, self.path, self.headers, body)
        self.send_response(204)
        self.end_headers()

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.record
        raise AttributeError(name)

    def log_message(self, *_):
        pass


class Import(MeshCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.api = ThreadingHTTPServer(("127.0.0.1", 0), Recorder)
        threading.Thread(target=cls.api.serve_forever, daemon=True).start()
        cls.cleanups.callback(cls.api.server_close)
        cls.cleanups.callback(cls.api.shutdown)
        cls.base = f"http://127.0.0.1:{cls.api.server_port}"
        cls.feed("a-token", "secrets", "set", "token", "--host", "127.0.0.1")
        # Any message leaves its user with an attachment, whatever becomes of the run.
        model = {"kind": "Model", "name": "m", "api": "openai-chat", "model": "m"}
        agent = {"kind": "Agent", "name": "a", "model": "m", "limits": {"timeout": "1s"}}
        cls.feed(json.dumps([model | {"base_url": cls.base}, agent]), "apply", "-f", "-")
        (cls.folder / "note.txt").write_text("A note")
        run = json.loads(cls.reins("run", "a", "Hi", "--attach=note.txt", "--json", code=1))
        cls.attachment = run["attachments"][0]["id"]

    def apply(self, file):
        """Applies what the import prints. Returns that as documents, and what it left out."""
        imported = self.execute(REINS, "tools", "import", file, "--base-url", self.base)
        for secret, hosts in re.findall(r"reins secrets set (\S+) (.*)", imported.stderr):
            self.feed("a-value", "secrets", "set", secret, *hosts.split())
        if imported.stdout:
            self.feed(imported.stdout, "apply", "-f", "-")
        tools = list(yaml.load_all(imported.stdout, yaml.CSafeLoader))
        return tools, re.findall(r"Left out (.*)", imported.stderr)

    def send(self, tool):
        """Calls a tool with arguments that fit it. Returns them, and the request that it made."""
        schema, chance = tool["parameters"], random.Random(tool["name"])
        generator = Generator(schema, chance, self.attachment)
        validator = jsonschema.Draft202012Validator(schema)
        arguments = next(
            filter(validator.is_valid, (generator.value(schema) for _ in range(30))), None
        )
        if arguments is None:
            return None, None
        self.api.last = None
        call = ("tools", "call", tool["name"], json.dumps(arguments), "--json")
        run = json.loads(subprocess.run([REINS, *call], env=self.env, capture_output=True).stdout)
        if not self.api.last:
            self.assertRegex(run["error"], "separates its items|must not be (an )?empty", arguments)
            return None, None
        method, target, headers, body = self.api.last
        url, cookies = urlsplit(target), SimpleCookie(headers.get("cookie", ""))
        return arguments, MockRequest(
            self.base,
            method,
            unquote(url.path),
            args=MultiDict(parse_qsl(url.query, keep_blank_values=True)),
            headers=dict(headers),
            cookies={name: unquote(it.value) for name, it in cookies.items()},
            data=body or None,
            content_type=headers.get("content-type", ""),
        )

    def check_requests(self, file, tools):
        """Returns how many requests were valid, and why each of the others was not."""
        for tool in tools:
            tool["approval"] = "never"
            if tool["http"].pop("oauth", None):
                tool["http"]["secret"] = "token"
        self.feed(json.dumps(tools), "apply", "-f", "-")
        description = json.loads(file.read_text())
        description["servers"] = [{"url": self.base}]
        for item in description["paths"].values():
            for part in item, *(item[it] for it in METHODS if it in item):
                part.pop("servers", None)
        is_31 = description["openapi"].startswith("3.1")
        validator = V31RequestValidator if is_31 else V30RequestValidator
        validator = validator(SchemaPath.from_dict(description))
        valid, faults = 0, {}
        for tool in tools:
            arguments, request = self.send(tool)
            if request:
                try:
                    validator.validate(request)
                    valid += 1
                except Exception as error:
                    sent = f"{request.path} {request.parameters.query} {request.body!r}"
                    faults[tool["name"]] = f"{error!r} {error.__cause__}: {arguments} as {sent}"
        return valid, faults

    def test_the_examples_of_readme(self):
        valid, faults, left_out = 0, {}, []
        for file in sorted(EXAMPLES.glob("3.*/json/*.json")):
            with self.subTest(file.name):
                tools, skipped = self.apply(file)
                left_out += skipped
                if tools:
                    count, found = self.check_requests(file, tools)
                    valid += count
                    prefix = f"{file.parts[-3]}/{file.stem}"
                    faults |= {f"{prefix}/{name}": why for name, why in found.items()}
        for file in sorted(EXAMPLES.glob("3.*/yaml/*.yaml")):
            with self.subTest(file.name):
                self.apply(file)
        print(f"{valid} valid requests, {len(faults)} others, {len(left_out)} operations left out")
        self.assertEqual({k: v for k, v in faults.items() if not BEYOND_VALIDATOR.search(k)}, {})
        self.assertTrue(all("security scheme" in reason for reason in left_out), left_out)
        self.assertGreater(valid, 500)

    def test_the_description_of_github(self):
        tools, left_out = self.apply(GITHUB)
        self.assertGreaterEqual(len(tools) / (len(tools) + len(left_out)), 0.98)
        valid, faults = self.check_requests(GITHUB, tools)
        print(f"{len(tools)} tools, {valid} valid requests, {len(faults)} others", left_out)
        # The description marks some path parameters as read-only, so no request can be valid.
        unavoidable = re.compile(r"InvalidParameter.*location='path'.*read-only property")
        self.assertEqual({k: v for k, v in faults.items() if not unavoidable.match(v)}, {})
        self.assertGreater(valid, 0.95 * len(tools))
