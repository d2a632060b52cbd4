import asyncio
import pickle
import socket
import uuid

import httpx
import jwt
import pytest

from server import Server, free_port
from tidings import AsyncClient, Client, TidingsError, sign_token


def group(system, *members, **fields):
    return system.create_conversation(kind="group", members=list(members), **fields)["id"]


def failure(call, *args, **kwargs):
    with pytest.raises(TidingsError) as caught:
        call(*args, **kwargs)
    return caught.value


class LosingAnswers(httpx.HTTPTransport):
    """Passes each request to the server, and loses the first `count` answers."""

    def __init__(self, count):
        super().__init__()
        self.count, self.requests = count, 0

    def handle_request(self, request):
        response = super().handle_request(request)
        self.requests += 1
        if self.requests <= self.count:
            response.close()
            raise httpx.ReadError("the connection was cut")
        return response


def test_both_clients_have_every_operation(server, system):
    names = {operation["operationId"] for path in server.document()["paths"].values() for operation in path.values()}
    for kind in (Client, AsyncClient):
        assert {name for name in names if not hasattr(kind, name)} == {"open_socket"}
    assert system.get_status()["dependencies"]["database"]["state"] == "up"
    assert "tidings_" in system.get_metrics()


def test_fields_go_and_come_back_as_they_are(system):
    metadata = {"big": 2**70, "text": "ü 😀", "nested": {"list": [1, None]}, "key": str(uuid.uuid4())}
    chat = group(system, "ann", name="Before", metadata=metadata)
    assert system.update_conversation(chat, name=None).get("name") is None
    found = system.every_item(system.list_conversations, metadata={"key": metadata["key"]})
    assert [(each["id"], each["metadata"]) for each in found] == [(chat, metadata)]
    assert [event["seq"] for event in system.list_events(chat, after=0)["items"]] == [1, 2]
    assert len(system.list_users(id=["ann", "nobody"])["items"]) == 1
    assert failure(system.list_users, id=[]).detail == "id: the list is empty"


def test_an_id_is_one_segment_and_one_user(system):
    users = ["a/b", "../..", "x?purge=true#", "100% ü 😀", "%2e%2e", " padded "]
    chat = group(system, *users)
    for user in users:
        assert system.get_user(user)["id"] == system.as_user(user).get_me()["id"] == user
        system.remove_member(chat, user)
    for bad in ["", ".", "..", None]:
        assert failure(system.remove_member, chat, bad).code == "invalid_request"
        assert failure(system.as_user, bad).code == "invalid_request"
    system.as_user("a/b").close()
    assert system.get_conversation(chat)["member_count"] == 0


def test_an_error_has_what_the_server_said(system):
    chat = group(system, "ann", "bo", owner="ann")
    error = pickle.loads(pickle.dumps(failure(system.as_user("bo").dissolve_conversation, chat)))
    assert (error.status, error.code, error.reason, error.is_passing) == (403, "forbidden", "role", False)
    assert len(error.trace_id) == 32 and error.trace_id in str(error) and error.detail in str(error)
    assert "txet" in failure(system.send_message, chat, txet="Hello").detail
    assert failure(list, system.export_user("nobody")).code == "user_not_found"


def test_a_send_whose_answer_is_lost_is_stored_once(server, system):
    chat = group(system, "ann")
    with httpx.Client(transport=LosingAnswers(3)) as http:
        client = Client(server.url, server.admin_key, http=http, retries=1)
        error = failure(client.send_message, chat, text="Once")
        assert (error.code, error.is_passing) == ("network", True)
        assert client.send_message(chat, text="Once", client_id=error.client_id)["seq"] == 2
    assert [message["text"] for message in system.list_messages(chat)["items"]] == ["Once"]


def test_a_write_that_may_have_happened_is_not_repeated(server, system):
    with httpx.Client(transport=LosingAnswers(1)) as http:
        assert failure(group, Client(server.url, server.admin_key, http=http), "only-once").code == "network"
    assert len(system.list_conversations(member="only-once")["items"]) == 1


def test_a_rate_limit_is_waited_out():
    with Server(LIMITS__WRITES_PER_SECOND="1", LIMITS__WRITES_BURST="1") as server:
        token = sign_token(server.jwt_secret, "ann")
        with Client(server.url, token, retries=0) as hasty, Client(server.url, token) as patient:
            error = failure(lambda: [hasty.put_user("ann", name="Hasty") for _ in range(100)])
            assert (error.code, error.retry_after) == ("rate_limited", 1)
            assert patient.put_user("ann", name="Patient")["name"] == "Patient"


def test_what_is_not_the_server_is_a_network_error():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_seconds=0.05, retries=0) as client:
            assert "did not answer in time" in failure(client.get_features).detail
    with Client(f"http://127.0.0.1:{free_port()}", retries=0) as client:
        assert "cannot be reached" in failure(client.get_features).detail
    for status, code in [(200, "network"), (302, "network"), (502, "network"), (413, "too_large")]:
        proxy = httpx.MockTransport(lambda _: httpx.Response(status, html="<p>A proxy", headers={"retry-after": "99"}))
        error = failure(Client("http://127.0.0.1", http=httpx.Client(transport=proxy)).get_features)
        assert (error.status, error.code) == (status, code)


def test_a_long_poll_gets_its_wait_on_top_of_the_time_limit(server):
    limits = []
    with httpx.Client(event_hooks={"request": [lambda request: limits.append(request.extensions["timeout"])]}) as http:
        Client(server.url, sign_token(server.jwt_secret, "ann"), http=http).sync(wait=30)
    assert limits == [{"connect": 15, "write": 15, "pool": 15, "read": 45}]


def test_bad_arguments_are_named(server):
    with pytest.raises(ValueError, match="url must start"):
        Client("localhost:8080")
    with pytest.raises(ValueError, match="token must be printable"), Client(server.url, "two\nlines") as client:
        client.get_me()
    with pytest.raises(ValueError, match="jwt_secret"):
        sign_token("short", "ann")
    with pytest.raises(ValueError, match="user must be a string"):
        sign_token(server.jwt_secret, 17)


def test_files_and_exports_are_streamed(system, tmp_path):
    chat, content = group(system, "filer"), bytes(range(256)) * 2000
    filer = system.as_user("filer")
    (tmp_path / "file").write_bytes(content)
    with open(tmp_path / "file", "rb") as opened:
        for source in (content, opened, iter([content[:9], content[9:]])):
            file = filer.upload_file(chat, source, name="a ü.zip", content_type="application/zip")
            assert (file["name"], file["content_type"]) == ("a ü.zip", "application/zip")
            assert b"".join(filer.download(file["id"])) == content
    text = "one\u2028line\x85\n" * 1000
    filer.send_message(chat, text=text)
    assert [line["data"]["text"] for line in system.export_user("filer") if line["type"] == "message"] == [text]


def test_every_item_follows_the_pages(system):
    users = [f"member-{number}" for number in range(7)]
    chat = group(system, *users)
    assert sorted(member["user"] for member in system.every_item(system.list_members, chat, limit=2)) == users
    with pytest.raises(TypeError, match="paged by sequence number"):
        list(system.every_item(system.list_messages, chat))


def test_tokens_are_signed_and_renewed(server, system):
    with Client(server.url, sign_token(server.jwt_secret + "\n", "tess", name="Tess", tenant="acme")) as tess:
        assert tess.get_me()["name"] == "Tess"
    assert system.get_user("tess")["tenant"] == "acme"

    tokens = iter([jwt.encode({"sub": "ty", "exp": 1}, server.jwt_secret), sign_token(server.jwt_secret, "ty")])
    with Client(server.url, lambda: next(tokens)) as client:
        assert client.put_user("ty", name="Ty")["name"] == "Ty"
    assert list(tokens) == []

    with Client(server.url, lambda: client.log_in(username="dee", password="correct horse")["token"]) as client:
        user = system.register(username="dee", password="correct horse")["user"]
        assert client.get_me()["id"] == user


def test_the_asyncio_client_streams_and_sends_concurrently(server, system):
    chat = group(system, "ann")

    async def token():
        return server.admin_key

    async def parts():
        yield b"\x00\xff"
        yield b"rest"

    async def main():
        async with AsyncClient(server.url, token) as client:
            sent = await asyncio.gather(*(client.as_user("ann").send_message(chat, text="Hi") for _ in range(10)))
            assert sorted(message["seq"] for message in sent) == list(range(2, 12))
            file = await client.upload_file(chat, parts(), name="parts")
            assert b"".join([chunk async for chunk in client.download(file["id"])]) == b"\x00\xffrest"
            assert [line async for line in client.export_user("ann")][0]["data"]["id"] == "ann"
            with pytest.raises(TidingsError, match="conversation_not_found"):
                await client.get_conversation("missing")

    asyncio.run(main())
