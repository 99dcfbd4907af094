"""A real mesh for a class of tests, and a proxy that breaks calls to it."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import grpc
from google.rpc import code_pb2, error_details_pb2, status_pb2

import reins
from support import REINS, Case

AGENTS = Path(__file__).with_name("agents.yaml")


class MeshCase(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.enterClassContext(mock.patch.dict(os.environ, cls.env, clear=True))
        cls.mesh = cls.up()
        cls.client = cls.enterClassContext(reins.Client())
        cls.client.apply(AGENTS)

    @classmethod
    def up(cls, **env):
        mesh = cls.start(REINS, "up", "--listen", "127.0.0.1:0", **env)
        mesh.printed("Reins is ready")
        return mesh

    def runs_of(self, user):
        return self.client.api.list_runs(user=user).runs

    def proxied(self, **options):
        proxy = Proxy(self.home)
        self.addCleanup(proxy.close)
        key = (self.home / "admin.key").read_text()
        client = reins.Client(proxy.address, api_key=key, ca=self.home / "certs/ca.crt", **options)
        return proxy, self.enterContext(client)


class Proxy(grpc.GenericRpcHandler):
    """Passes calls on to the gateway. `breaks` says which answers it loses, after the call."""

    def __init__(self, home):
        self.calls = []
        # Given a method and how many of its messages have passed, says whether to break the call.
        self.breaks = lambda method, passed: False
        self.reason = ""
        self.hides_version = False
        key, chain, ca = (
            (home / "certs/gateway" / name).read_bytes()
            for name in ("tls.key", "tls.crt", "ca.crt")
        )
        gateway = (home / "address").read_text().strip().removeprefix("https://")
        options = [("grpc.enable_http_proxy", 0)]
        self.channel = grpc.secure_channel(gateway, grpc.ssl_channel_credentials(ca), options)
        self.server = grpc.server(ThreadPoolExecutor(16), [self])
        credentials = grpc.ssl_server_credentials([(key, chain)])
        self.address = f"127.0.0.1:{self.server.add_secure_port('127.0.0.1:0', credentials)}"
        self.server.start()

    def lose_first_answer(self, *methods):
        self.breaks = lambda method, _: method in methods and self.calls.count(method) == 1

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def relay(request, context):
            self.calls.append(method)
            metadata = [it for it in details.invocation_metadata if it[0] == "authorization"]
            call = self.channel.unary_stream(details.method)(request, metadata=metadata)
            context.add_callback(call.cancel)
            if not self.hides_version:
                headers = call.initial_metadata() or ()
                context.send_initial_metadata([it for it in headers if it[0] == "reins-version"])
            try:
                for passed, answer in enumerate(call):
                    if self.breaks(method, passed):
                        self.abort(context)
                    yield answer
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        return grpc.unary_stream_rpc_method_handler(relay)

    def abort(self, context):
        status = status_pb2.Status(code=code_pb2.UNAVAILABLE, message="the proxy lost the answer")
        status.details.add().Pack(error_details_pb2.ErrorInfo(reason=self.reason))
        context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        context.abort(grpc.StatusCode.UNAVAILABLE, status.message)

    def close(self):
        self.server.stop(0)
        self.channel.close()
