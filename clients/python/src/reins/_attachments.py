"""Files that go with a message."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from reins import v1
from reins._documents import read_bytes, read_text
from reins._gateway import Gateway
from reins._target import StrPath
from reins.api import AsyncApi

Attachments = Iterable[StrPath | v1.Attachment]

# Any other file is sent as it is, and the runtime tells its type.
TEXT_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".log", ".yaml", ".yml"}
# More than this might not fit one request, and is uploaded a file at a time.
INLINE_BYTES = 14 << 20


def read(path: Path) -> v1.Attachment:
    if path.suffix.lower() in TEXT_SUFFIXES:
        return v1.Attachment(name=path.name, text=read_text(path, most_mib=4))
    return v1.Attachment(name=path.name, data=read_bytes(path, most_mib=15))


async def attach(gateway: Gateway, given: Attachments) -> list[v1.Attachment]:
    if isinstance(given, str | os.PathLike):
        raise TypeError("`attachments` takes a list, such as ['photo.jpg']")
    io, api = gateway.connection.io, AsyncApi(gateway)
    attachments = [
        each if isinstance(each, v1.Attachment) else await io.call(partial(read, Path(each)))
        for each in given
    ]
    if sum(each.ByteSize() for each in attachments) <= INLINE_BYTES:
        return attachments
    return [
        each if each.id else (await api.create_attachment(attachment=each)).attachment
        for each in attachments
    ]
