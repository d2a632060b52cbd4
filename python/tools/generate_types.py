"""Turns the schemas of the OpenAPI document into typed dictionaries."""

import json
import keyword
import textwrap
from typing import Any

Schema = dict[str, Any]

SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
HEAD = '''"""The objects of the API, as typed dictionaries."""

from __future__ import annotations

from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeVar

T = TypeVar("T")
'''


def docstring(text: str | None, indent: int) -> list[str]:
    if not text:
        return []
    margin = " " * indent
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    lines = textwrap.wrap(escaped, 114 - indent, break_long_words=False, break_on_hyphens=False)
    whole = [f'"""{lines[0]}"""'] if len(lines) == 1 else ['"""', *lines, '"""']
    return [margin + line for line in whole]


def name_in(reference: Schema) -> str:
    return str(reference["$ref"].rpartition("/")[2])


def description_of(field: Schema) -> str | None:
    """A nullable reference has its description on the member that is not null."""
    described = [part["description"] for part in [field, *field.get("oneOf", [])] if "description" in part]
    return described[0] if described else None


class Types:
    """Defines each type when it is first named, and so after those that it builds on."""

    def __init__(self, schemas: dict[str, Schema]) -> None:
        self.schemas = schemas
        self.names: set[str] = set()
        self._definitions: list[str] = []
        self._shared_bases: dict[str, tuple[str, Schema]] = {}
        for name, schema in schemas.items():
            self._find_shared_fields(name, schema)
        for name in schemas:
            self._named(name)

    def module(self) -> str:
        return "\n\n".join([HEAD, *self._definitions]) + "\n"

    def annotation(self, schema: Schema, name: str) -> str:
        """`name` is for the class, if the schema needs one."""
        if "$ref" in schema:
            return self._named(name_in(schema))
        if members := schema.get("oneOf") or schema.get("anyOf"):
            names = (
                [name] * len(members) if {"type": "null"} in members else [f"{name}{n}" for n in range(len(members))]
            )
            return " | ".join(dict.fromkeys(map(self.annotation, members, names)))
        if isinstance(schema.get("type"), list):
            return " | ".join(self.annotation(schema | {"type": kind}, name) for kind in schema["type"])
        if schema.get("type") == "null":
            return "None"
        if "const" in schema or "enum" in schema:
            return f"Literal[{', '.join(map(repr, schema.get('enum') or [schema['const']]))}]"
        if "not" in schema:
            # The tag of a union's member for later versions. As `str`, it would stop type checkers from narrowing.
            return 'Literal["unknown"]'
        if "allOf" in schema or "properties" in schema or schema.get("additionalProperties") is False:
            return self._class(name, schema)
        if schema.get("type") == "array":
            return f"list[{self.annotation(schema['items'], f'{name}Item')}]"
        if schema.get("type") == "object":
            values = schema.get("additionalProperties")
            return f"dict[str, {self.annotation(values, f'{name}Value') if isinstance(values, dict) else 'Any'}]"
        return SCALARS[schema["type"]] if "type" in schema else "Any"

    def _named(self, name: str) -> str:
        schema = self.schemas[name]
        if name in self.names:
            return name
        if "Page_" in name:
            return self._page(name.partition("_")[0], schema)
        annotation = self.annotation(schema, name)
        # Ids, numbers and metadata read better as what they are.
        if "enum" not in schema and "oneOf" not in schema:
            return annotation
        self._define(name, [f"{name}: TypeAlias = {annotation}", *docstring(schema.get("description"), 0)])
        return name

    def _page(self, generic: str, schema: Schema) -> str:
        """The document has a schema for each kind of page of each item, and Python needs one for each kind."""
        if generic not in self.names:
            rest = {key: field for key, field in schema["properties"].items() if key != "items"}
            head = [f"class {generic}(TypedDict, Generic[T]):", *docstring(schema.get("description"), 4)]
            self._define(generic, [*head, "    items: list[T]", *self._fields(generic, schema | {"properties": rest})])
        return f"{generic}[{self._named(name_in(schema['properties']['items']['items']))}]"

    def _find_shared_fields(self, union: str, schema: Schema) -> None:
        """Gives the members of a large union, such as the events, a base class for the fields that they all have."""
        members = {name_in(part): self.schemas[name_in(part)] for part in schema.get("oneOf", []) if "$ref" in part}
        if len(members) < 3:
            return
        fields = [
            {(key, json.dumps(field), key in member.get("required", [])) for key, field in member["properties"].items()}
            for member in members.values()
            if "properties" in member
        ]
        if len(fields) == len(members) and len(shared := sorted(set.intersection(*fields))) > 1:
            base = {
                "properties": {key: json.loads(field) for key, field, _ in shared},
                "required": [key for key, _, is_required in shared if is_required],
            }
            self._shared_bases |= dict.fromkeys(members, (f"_{union}Base", base))

    def _class(self, name: str, schema: Schema) -> str:
        if name in self.names:
            return name
        self.names.add(name)
        if any(keyword.iskeyword(key) for key in schema.get("properties", {})):
            return self._class_with_keywords(name, schema)
        parts = schema.get("allOf", [schema])
        bases = [self._named(name_in(part)) for part in parts if "$ref" in part]
        inherited = {}
        if name in self._shared_bases:
            bases.append(self._class(*self._shared_bases[name]))
            inherited = self._shared_bases[name][1]["properties"]
        body = docstring(schema.get("description"), 4)
        for part in parts:
            own = {key: field for key, field in part.get("properties", {}).items() if key not in inherited}
            body += self._fields(name, part | {"properties": own})
        self._define(name, [f"class {name}({', '.join(bases) or 'TypedDict'}):", *(body or ["    pass"])])
        return name

    def _class_with_keywords(self, name: str, schema: Schema) -> str:
        """A field such as `from` can be declared only in the functional form."""
        fields = [f'"{key}": {self._field_type(name, key, schema)}' for key in schema["properties"]]
        self._define(name, [f'{name} = TypedDict("{name}", {{{", ".join(fields)}}})'])
        return name

    def _field_type(self, owner: str, key: str, schema: Schema) -> str:
        annotation = self.annotation(schema["properties"][key], owner + key.title().replace("_", ""))
        return annotation if key in schema.get("required", []) else f"NotRequired[{annotation}]"

    def _fields(self, owner: str, schema: Schema) -> list[str]:
        lines = []
        for key, field in schema["properties"].items():
            if keyword.iskeyword(key) or not key.isidentifier():
                raise SystemExit(f"{owner} has the field `{key}`, which cannot be a name in Python")
            lines += [f"    {key}: {self._field_type(owner, key, schema)}", *docstring(description_of(field), 4)]
        return lines

    def _define(self, name: str, lines: list[str]) -> None:
        self.names.add(name)
        self._definitions.append("\n".join(lines))
