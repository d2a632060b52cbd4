"""Turns each operation of the OpenAPI document into an async method."""

import keyword
import re

from generate_types import Schema, Types, docstring

HEAD = '''"""One method for each operation in /openapi.json."""

# mypy: disable-error-code="no-any-return"

from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from typing import Any, Literal, Unpack

from .. import types as t
from .._request import Request, segment
from .transport import AsyncTransport


class AsyncOperations(AsyncTransport):
'''
CLEARER_NAMES = {"c": "conversation"}
# The document can only call this a string. `Request` encodes a mapping as JSON.
QUERY_TYPES = {"metadata": "Mapping[str, Any]"}


def operations_module(paths: dict[str, dict[str, Schema]], types: Types) -> str:
    methods = [
        Method(verb, path, operation, types).source()
        for path, operations in paths.items()
        for verb, operation in operations.items()
        if "101" not in operation["responses"]
    ]
    return HEAD + "\n\n".join(methods) + "\n"


class Method:
    """Path parameters are positional. Query parameters and the fields of a JSON body are keywords."""

    def __init__(self, verb: str, path: str, operation: Schema, types: Types) -> None:
        self.verb, self.path, self.operation, self.types = verb, path, operation, types
        self.name = operation["operationId"]
        self.positional: list[str] = []
        self.keywords: list[str] = []
        self.body: list[str] = []
        self.arguments: list[str] = []
        self.notes: list[str] = []
        self._add_parameters()
        self._add_body()
        if operation.get("security") == [{}]:
            self.arguments.append("needs_token=False")

    def source(self) -> str:
        signature = ["self", *self.positional, *["/"] * bool(self.positional)]
        signature += [*["*"] * bool(self.keywords), *self.keywords, *self.body]
        path = f'f"{self.path}"' if "{" in self.path else f'"{self.path}"'
        request = f"Request({', '.join([repr(self.verb.upper()), path, *self.arguments])})"
        define, result, call = self._result()
        text = [self.operation.get("summary"), self.operation.get("description"), *self.notes]
        described = docstring(" ".join(filter(None, text)), 8)
        return "\n".join(
            [f"    {define} {self.name}({', '.join(signature)}) -> {result}:", *described, f"        {call}({request})"]
        )

    def _annotation(self, schema: Schema, role: str) -> str:
        annotation = self.types.annotation(schema, f"{self.name}_{role}".title().replace("_", ""))
        return re.sub(r"(?<![\w'])\w+", lambda name: "t." * (name[0] in self.types.names) + name[0], annotation)

    def _add_parameters(self) -> None:
        query = []
        for parameter in self.operation.get("parameters", []):
            key, place = parameter["name"], parameter["in"]
            name = CLEARER_NAMES.get(key, key) + "_" * keyword.iskeyword(key)
            annotation = self._annotation(parameter["schema"], key)
            if place == "path":
                self.positional.append(f"{name}: {annotation}")
                self.path = self.path.replace(f"{{{key}}}", f"{{segment({name})}}")
            elif place == "query":
                annotation = QUERY_TYPES.get(key, annotation)
                optional = f"{annotation.removesuffix(' | None')} | None = None"
                self.keywords.append(f"{name}: {annotation if parameter.get('required') else optional}")
                query.append(f'"{key}": {name}')
            else:
                raise SystemExit(f"{self.name} has a parameter in a {place}, which the generator does not support")
            if "description" in parameter:
                self.notes.append(f"`{name}`: {parameter['description']}")
        if query:
            self.arguments.append(f"{{{', '.join(query)}}}")

    def _add_body(self) -> None:
        content = self.operation.get("requestBody", {}).get("content", {})
        if "application/json" in content:
            self.body.append(f"**body: Unpack[{self._annotation(content['application/json']['schema'], 'body')}]")
            self.arguments.append("body=body")
        elif "application/octet-stream" in content:
            self.positional.append("content: bytes | AsyncIterable[bytes]")
            self.keywords.append('content_type: str = "application/octet-stream"')
            self.arguments += ["content=content", "content_type=content_type"]
        elif content:
            raise SystemExit(f"{self.name} takes {', '.join(content)}, which the generator does not support")

    def _result(self) -> tuple[str, str, str]:
        """How the method is defined, what it returns, and the call of the transport that gets it."""
        successes = [r.get("content", {}) for status, r in self.operation["responses"].items() if status[0] == "2"]
        if not any(successes):
            return "async def", "None", "await self._send"
        if all("application/json" in content for content in successes):
            results = (self._annotation(content["application/json"]["schema"], "result") for content in successes)
            return "async def", " | ".join(dict.fromkeys(results)), "return await self._json"
        if all("text/plain" in content for content in successes):
            return "async def", "str", "return await self._text"
        if all("application/x-ndjson" in content for content in successes):
            return "def", "AsyncGenerator[dict[str, Any], None]", "return self._json_lines"
        if all("application/octet-stream" in content for content in successes):
            return "def", "AsyncGenerator[bytes, None]", "return self._chunks"
        raise SystemExit(f"{self.name} has a kind of response that the generator does not support")
