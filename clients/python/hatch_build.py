"""Generates `reins.v1` and `reins.api` from the protos whenever the package is built."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

API = '''\
"""Every RPC of the gateway, as a method that takes the fields of its request."""
# This file is generated from the protos.

from reins import _rpc
from reins.v1 import {modules}


class Api(_rpc.Methods):
{blocking}

class AsyncApi(_rpc.Methods):
{awaitable}'''


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # A source distribution carries what a checkout keeps two folders up.
        top = root if (root / "proto").is_dir() else root.parents[1]
        included = build_data["force_include"]
        if self.target_name == "sdist":
            included |= {str(top / name): name for name in ("LICENSE", "proto/reins")}
        elif version == "editable":
            generate(top / "proto", root / "src")
        else:
            self.scratch = tempfile.TemporaryDirectory()
            generate(top / "proto", Path(self.scratch.name))
            included[self.scratch.name + "/reins"] = "reins"
            build_data["extra_metadata"][str(top / "LICENSE")] = "LICENSE"


def generate(protos: Path, out: Path) -> None:
    shutil.rmtree(out / "reins/v1", ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        described = Path(scratch, "descriptors")
        arguments = [
            f"--proto_path={protos}",
            f"--proto_path={resources.files('grpc_tools') / '_proto'}",
            *(f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")),
            f"--descriptor_set_out={described}",
            "--include_source_info",
            *sorted(str(path) for path in protos.glob("reins/v1/*.proto")),
        ]
        if protoc.main(["protoc", *arguments]) != 0:
            raise RuntimeError(f"protoc could not compile the files in {protos}")
        files = list(FileDescriptorSet.FromString(described.read_bytes()).file)
    (out / "reins/v1/__init__.py").write_text(exports(files), encoding="utf-8")
    (out / "reins/api.py").write_text(api(files), encoding="utf-8")


def module_of(file: FileDescriptorProto) -> str:
    return f"{Path(file.name).stem}_pb2"


def exports(files: list[FileDescriptorProto]) -> str:
    """Puts every name in `reins.v1`, so that nobody needs to know which file declares it."""
    lines = ['"""The messages and enums of the protobuf package `reins.v1`."""\n']
    for file in files:
        names = [message.name for message in file.message_type]
        for enum in file.enum_type:
            names += [enum.name, *(value.name for value in enum.value)]
        lines += [f"from reins.v1.{module_of(file)} import {name} as {name}" for name in names]
    return "\n".join(lines) + "\n"


def api(files: list[FileDescriptorProto]) -> str:
    modules = {
        f".{file.package}.{message.name}": module_of(file)
        for file in files
        for message in file.message_type
    }

    def methods(prefix: str) -> Iterator[str]:
        taken = set()
        for file in files:
            comments = {
                tuple(place.path): " ".join(place.leading_comments.split())
                for place in file.source_code_info.location
            }
            for at, service in enumerate(file.service):
                where = (FileDescriptorProto.SERVICE_FIELD_NUMBER, at)
                if comments[where].startswith("Internal."):
                    continue
                for index, method in enumerate(service.method):
                    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", method.name).lower()
                    if name in taken or method.client_streaming:
                        raise RuntimeError(f"{service.name}.{method.name} cannot be a method")
                    taken.add(name)
                    kind = prefix + ("stream" if method.server_streaming else "unary")
                    path = f"/{file.package}.{service.name}/{method.name}"
                    request, response = (
                        f"{modules[type_]}.{type_.rpartition('.')[2]}"
                        for type_ in (method.input_type, method.output_type)
                    )
                    comment = comments[(*where, service.METHOD_FIELD_NUMBER, index)]
                    yield f"    {name} = _rpc.{kind}({path!r}, {request}, {response})\n"
                    yield f"    {comment!r}\n"

    return API.format(
        modules=", ".join(sorted(set(modules.values()))),
        blocking="".join(methods("")),
        awaitable="".join(methods("async_")),
    )
