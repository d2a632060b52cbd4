"""Checks the document itself, and the parts of it that the server does not derive from its own types."""

import copy

import httpx
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from waiting import eventually

# These tests share one run of the scenario in `events`.
pytestmark = pytest.mark.xdist_group("document")


def test_the_document_is_valid(document):
    validate(document)


def name_in(reference):
    return reference["$ref"].rpartition("/")[2]


@pytest.fixture(scope="module")
def schemas(document):
    """The document allows unknown fields. This copy does not, so that a field that it lacks is found."""
    schemas = copy.deepcopy(document["components"]["schemas"])

    def close(node):
        if isinstance(node, list):
            for item in node:
                close(item)
        elif isinstance(node, dict):
            # The parts of an `allOf` must allow each other's fields.
            for key, child in node.items():
                close([part.get("properties") for part in child] if key == "allOf" else child)
            if "$ref" in node and schemas[name_in(node)].keys() & {"properties", "allOf"}:
                node["unevaluatedProperties"] = False

    close(schemas)
    return schemas


def check(schemas, name, value):
    schema = {
        "$ref": f"#/components/schemas/{name}",
        "unevaluatedProperties": False,
        "components": {"schemas": schemas},
    }
    Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)


def members(schemas, union, tag):
    """The name of each member of a union, by the value of its tag."""
    names = [name_in(member) for member in schemas[union]["oneOf"]]
    return {schemas[name]["properties"][tag].get("const"): name for name in names}


@pytest.fixture(scope="module")
def events(server):
    """Does everything that causes an event or a check, and returns the events as they are read over HTTP."""
    read = []

    def call(user, method, path, **request):
        headers = {"authorization": f"Bearer {server.admin_key}"} | ({"tidings-user": user} if user else {})
        response = http.request(method, path, headers=headers, **request)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def timeline(user):
        page = call(user, "GET", "/sync?after=0&limit=200")
        assert not page["has_more"]
        read.extend(page["items"])
        return page["items"]

    with httpx.Client(base_url=f"{server.url}/v1") as http:
        call(None, "POST", "/conversations", json={"kind": "group", "members": ["eve", "fay", "gus"], "tenant": "acme"})
        group = {"kind": "group", "name": "Group", "metadata": {"a": 1}, "members": ["fay"]}
        chat = "/conversations/" + call("eve", "POST", "/conversations", json=group)["id"]

        def send(user, **draft):
            return call(user, "POST", f"{chat}/messages", json=draft)["seq"]

        old = {"client_id": "old", "sender": "eve", "text": "Imported", "created_at": "2021-03-04T05:06:07Z"}
        call(None, "POST", f"{chat}/import", json={"messages": [old]})
        file = call("eve", "POST", f"{chat}/files?name=a.txt", content=b"text")["id"]
        root = send(
            "eve", text="Root", metadata={"a": [1]}, mentions=["fay"], attachments=[{"id": file}], client_id="k"
        )
        reply = send("fay", text="Reply", thread=root, reply_to=root)
        other = send(None, text="From the system")
        spam = send("fay", text="Spam", thread=root)
        send("eve", forward={"conversation_id": chat.rpartition("/")[2], "seq": reply})
        stream = send("eve", text="Begun", streaming=True)
        call("eve", "POST", f"{chat}/messages/{stream}/append", json={"offset": 5, "text": ".", "final": True})
        message, reaction = f"{chat}/messages/{root}", f"{chat}/messages/{root}/reactions/+1"
        for user, method, path, body in [
            ("eve", "PATCH", message, {"text": "Edited", "metadata": {"b": 2}, "mentions": ["fay"]}),
            ("eve", "PATCH", message, {"text": None, "metadata": None, "mentions": None}),
            ("fay", "PUT", reaction, None),
            ("fay", "DELETE", reaction, None),
            ("fay", "PUT", reaction, None),
            ("eve", "DELETE", f"{reaction}?user=fay", None),
            ("eve", "POST", f"{chat}/messages/{spam}/reports", {"reason": "An advert"}),
            ("eve", "PUT", "/contacts/fay", None),
            ("fay", "DELETE", "/contacts/eve", None),
            ("eve", "PUT", f"{chat}/pins/{root}", None),
            ("eve", "DELETE", f"{chat}/pins/{root}", None),
            ("eve", "POST", f"{chat}/signals", {"name": "cursor", "data": {"at": 1}}),
            ("eve", "POST", f"{chat}/signals", {"name": "wave"}),
            ("eve", "POST", f"{chat}/members", {"users": ["gus"]}),
            ("gus", "POST", f"{chat}/messages", {"text": "To be purged", "thread": root}),
            ("eve", "PATCH", f"{chat}/members/gus", {"silenced_until": "2099-01-01T00:00:00Z"}),
            ("eve", "PUT", f"{chat}/bans/gus", {"purge": True}),
            ("eve", "PATCH", chat, {"description": "About", "avatar_url": "https://example.com/b", "join": "open"}),
            ("eve", "PATCH", chat, {"name": "Renamed", "metadata": None}),
            ("eve", "PATCH", chat, {"name": None, "metadata": {"b": 2}}),
            ("fay", "PUT", f"{chat}/read", {"seq": other}),
            ("fay", "PATCH", f"{chat}/settings", {"muted": True, "draft": "A draft"}),
            ("fay", "POST", f"{chat}/hide", {"seqs": [reply]}),
            (None, "DELETE", f"{chat}/messages/{other}", None),
            ("eve", "PUT", "/users/eve", {"name": "Eve", "avatar_url": "https://example.com/a", "metadata": {"a": 1}}),
            ("eve", "PUT", "/users/eve", {"name": "Only a name"}),
            ("eve", "PATCH", chat, {"message_ttl_seconds": 1}),
        ]:
            call(user, method, path, json=body)
        eventually(lambda: not call(None, "GET", f"{chat}/bans")["items"][0]["purging"])
        http.post("/auth/register", json={"username": "hal", "password": "correct horse"}).raise_for_status()
        send("eve", text="Soon gone", thread=root)
        eventually(lambda: call(None, "GET", f"{chat}/events?limit=200")["items"][-1]["type"] == "history.expired")
        timeline("fay")
        call("fay", "POST", f"{chat}/clear", json={})
        timeline("fay")
        read.extend(call(None, "GET", f"{chat}/events?limit=200")["items"])
        timeline("eve")
        call("eve", "DELETE", chat)
        timeline("eve")
        timeline("gus")
    return read


def test_real_events_of_every_type_fit(schemas, events):
    names = members(schemas, "Event", "type")
    for event in events:
        check(schemas, names[event["type"]], event)
    assert any(not event["data"] for event in events)
    examples = {event["type"]: event for event in events if event["data"]}
    assert examples.keys() == names.keys() - {None}
    for example in examples.values():
        check(schemas, "Event", example)
    check(schemas, "Event", events[0] | {"type": "of.a.later.version", "data": {"new": 1}})
    assert_every_field_is_seen(schemas, names, [(event["type"], event["data"]) for event in events])


def test_real_webhooks_fit(document, schemas, events, callbacks):
    def delivered():
        return {event["type"] for batch in callbacks["/events"] for event in batch["items"]}

    logged = {event["type"] for event in events if "seq" in event}
    eventually(lambda: delivered() >= (logged - {"history.imported"}) | {"message.notify", "report.created"})
    assert "history.imported" not in delivered()
    for batch in callbacks["/events"]:
        check(schemas, body_of(document, "events"), batch)


def test_real_checks_of_every_action_fit(document, schemas, events, callbacks):
    for request in callbacks["/check"]:
        check(schemas, body_of(document, "before_write"), request)
    names = members(schemas, "Check", "action")
    assert_every_field_is_seen(
        schemas, names, [(request["action"], request["data"]) for request in callbacks["/check"]]
    )


def body_of(document, webhook):
    content = document["webhooks"][webhook]["post"]["requestBody"]["content"]
    return name_in(content["application/json"]["schema"])


def assert_every_field_is_seen(schemas, names, examples):
    """The fields of `data` are all optional, so one that the server never sends would otherwise pass."""
    data = {tag: name_in(schemas[name]["properties"]["data"]) for tag, name in names.items() if tag}
    documented = {(name, field) for name in data.values() for field in schemas[name]["properties"]}
    assert {(data[tag], field) for tag, fields in examples for field in fields} == documented
