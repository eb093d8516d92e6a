"""The JSON schema of a reply, from its type, in as few tokens as will do."""

from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]
# All that is sent, in this order. Every request pays for each word, and a small model is thrown by any change.
KEYWORDS = ("type", "description", "enum", "maxLength", "properties", "required", "items", "minItems", "maxItems")


def terse_schema(reply_type: type[BaseModel]) -> Schema:
    """The schema with no titles, references or defaults.

    A field's `description` and `max_length` reach the model, and a class's docstring does not. A field with a default
    is optional, and `X | None` is sent as `X`.
    """
    schema = reply_type.model_json_schema()
    definitions = schema.get("$defs", {})
    for class_schema in (schema, *definitions.values()):
        class_schema.pop("description", None)
    return _terse(schema, definitions)


def _terse(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    schema = dict(schema)
    if "anyOf" in schema:
        (not_null,) = [option for option in schema["anyOf"] if option.get("type") != "null"]
        schema |= not_null
    if "$ref" in schema:
        schema |= definitions[schema["$ref"].removeprefix("#/$defs/")]
    if "const" in schema:
        schema["enum"] = [schema["const"]]
    if "items" in schema:
        schema["items"] = _terse(schema["items"], definitions)
    if "properties" in schema:
        schema["properties"] = {name: _terse(part, definitions) for name, part in schema["properties"].items()}
        schema.setdefault("required", [])
    return {keyword: schema[keyword] for keyword in KEYWORDS if keyword in schema}
