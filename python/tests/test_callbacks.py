import json
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks.webhooks import Webhook

from receiver import Receiver, new_secret
from server import Server
from tidings import Client, SignatureError, allow, verify_check, verify_webhook
from waiting import eventually


@pytest.fixture(scope="module")
def real():
    """A secret, and a request for each endpoint as a server that is rotating to another secret signed it."""
    requests = {}

    def answer(path, body, headers):
        requests[path] = (body, dict(headers))
        return allow(metadata=None)

    with Receiver(answer) as receiver:
        old = new_secret()
        with Server(**receiver.settings, BEFORE_WRITE__PREVIOUS_SECRET=old) as server:
            with Client(server.url, server.admin_key) as system:
                system.create_conversation(kind="group", id="chat", members=["ann"])
                message = system.as_user("ann").send_message("chat", text="Grüße 😀", metadata={"phone": 1})
            assert (message["text"], message.get("metadata")) == ("Grüße 😀", None)
            eventually(lambda: b"message.created" in requests.get("/events", [b""])[0])
    return receiver.secret, old, requests


def test_real_requests_are_verified(real):
    secret, old, requests = real
    assert verify_webhook(secret, *requests["/events"])[-1]["conversation_id"] == "chat"
    for either in (secret, old):
        assert verify_check(either, *requests["/check"])["data"]["text"] == "Grüße 😀"


@pytest.mark.parametrize(
    "verify, path, other", [(verify_webhook, "/events", "/check"), (verify_check, "/check", "/events")]
)
def test_any_other_request_is_refused(real, verify, path, other):
    secret, _, requests = real
    body, headers = requests[path]
    past = datetime.now(UTC) - timedelta(minutes=6)
    stale = {
        "webhook-timestamp": str(int(past.timestamp())),
        "webhook-signature": Webhook(secret).sign(headers["webhook-id"], past, body),
    }
    wrong = [
        (new_secret(), body, headers),
        (secret, json.dumps(json.loads(body)).encode(), headers),
        (secret, b"\xff", headers),
        (secret, body, {}),
        (secret, body, headers | stale),
        (secret, *requests[other]),
        *((secret, body, headers | {name: "é,"}) for name in ("webhook-id", "webhook-timestamp", "webhook-signature")),
    ]
    for arguments in wrong:
        with pytest.raises(SignatureError):
            verify(*arguments)
    with pytest.raises(ValueError, match="whsec_"):
        verify("", body, headers)
