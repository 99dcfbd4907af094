"""Resources from files and from dictionaries: a `kind`, a `name`, and the keys of that kind."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from reins import _scalars as scalars
from reins import v1
from reins._decode import problems_of
from reins._documents import files_of, read_documents
from reins._target import StrPath

Source = StrPath | Mapping[str, Any] | v1.Resource

# Each kind's field in `Resource`.
KINDS = {
    field.message_type.name: field.name
    for field in v1.Resource.DESCRIPTOR.oneofs_by_name["spec"].fields
    if field.message_type
}


def load(sources: Iterable[Source]) -> list[v1.Resource]:
    resources, problems = [], []
    for origin, document in documents_of(sources):
        if isinstance(document, v1.Resource):
            resources.append(document)
            continue
        resource = v1.Resource()
        try:
            found = fill(resource, document)
        except ValueError as error:
            found = [(0, str(error))]
        resources.append(resource)
        for line, problem in found:
            line = line or first_line(document)
            problems.append(f"{origin}:{line}: {problem}" if line else f"{origin}: {problem}")
    if problems:
        raise ValueError("\n".join(["nothing was applied", *problems]))
    if not resources:
        raise ValueError("found no resource; each needs a `kind` and a `name`")
    return resources


def documents_of(sources: Iterable[Source]) -> Iterator[tuple[str, object]]:
    for index, source in enumerate(sources):
        if isinstance(source, Mapping | v1.Resource):
            yield f"resource {index + 1}", source
            continue
        for file in files_of(Path(source)):
            for document in read_documents(file):
                if isinstance(document, list):
                    yield from ((str(file), item) for item in document)
                elif document is not None:
                    yield str(file), document


def first_line(document: object) -> int:
    first = next(iter(document), None) if isinstance(document, Mapping) else document
    return getattr(first, "line", 0)


def fill(resource: v1.Resource, document: object) -> list[tuple[int, str]]:
    if not isinstance(document, Mapping):
        raise scalars.expected("a mapping with `kind` and `name`", document)
    settings = dict(document)
    kind, name = settings.pop("kind", None), settings.pop("name", None)
    if kind is None and settings.keys() & {"mcpServers", "servers"}:
        raise ValueError("a desktop client's file may hold keys; convert it with `reins apply`")
    if kind is None:
        raise ValueError(f"`kind` is missing; expected one of: {', '.join(KINDS)}")
    kind = scalars.text(kind, "a kind")
    field = next((KINDS[it] for it in KINDS if scalars.fold(it) == scalars.fold(kind)), None)
    if field is None:
        raise scalars.unknown("kind", kind, KINDS)
    resource.name = scalars.text(name, f"a `name` for this {kind}")
    problems = problems_of(getattr(resource, field), settings)
    # Protobuf cannot tell an empty list from none, which would put every argument into the body.
    if not problems and resource.tool.HasField("http"):
        http = resource.tool.http
        if settings["http"].get("body_arguments") in ([], ()) and not http.body:
            http.body_format = v1.BODY_FORMAT_NONE
    return problems
