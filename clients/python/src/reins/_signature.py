"""A function's parameters as a JSON Schema, and a call's JSON as its arguments."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema


class WithoutTitles(GenerateJsonSchema):
    """A title only repeats a parameter's name, and would cost tokens in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any], name: str, hidden: type) -> None:
        """A parameter of the type `hidden`, optional or not, is left out of the schema."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"`{name}` must return its result, and cannot yield")
        self.signature = inspect.signature(function)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = (docstring.description or "").strip()
        notes = {note.arg_name: note.description for note in docstring.params}
        hints = get_type_hints(function, include_extras=True)

        plain = get_type_hints(function)
        self.hidden = [
            key for key in self.signature.parameters if plain.get(key) in (hidden, hidden | None)
        ]
        fields: dict[str, Any] = {}
        for key, parameter in self.signature.parameters.items():
            if key in self.hidden:
                continue
            if key == "self":
                raise TypeError(f"`{name}` is a method; write `reins.tool(instance.{name})`")
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"`{name}` cannot take {parameter}; name each parameter")
            if key not in hints:
                raise TypeError(f"the parameter `{key}` of `{name}` needs a type annotation")
            noted: dict[str, Any] = {"description": notes[key]} if notes.get(key) else {}
            annotation: Any = Annotated[hints[key], pydantic.Field(alias=key, **noted)]
            default = ... if parameter.default is parameter.empty else parameter.default
            # A field has another name than its parameter, since a model reserves names like `json`.
            fields[f"field_{key}"] = (annotation, default)

        config = pydantic.ConfigDict(extra="forbid")
        self.model = pydantic.create_model(name, __config__=config, **fields)
        self.schema = self.model.model_json_schema(schema_generator=WithoutTitles)
        del self.schema["title"]

    def bind(self, arguments: str, hidden: object) -> inspect.BoundArguments:
        values = self.model.model_validate_json(arguments.strip() or "{}")
        bound = self.signature.bind_partial()
        bound.arguments.update((key.removeprefix("field_"), value) for key, value in values)
        bound.arguments.update(dict.fromkeys(self.hidden, hidden))
        return bound
