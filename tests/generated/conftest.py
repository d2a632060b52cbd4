import json

import pytest

from receiver import Receiver
from server import Server


@pytest.fixture(scope="session")
def callbacks():
    """The bodies that the server has sent to each path of its backend."""
    return {"/events": [], "/check": []}


@pytest.fixture(scope="session")
def server(callbacks):
    def answer(path, body, headers):
        callbacks[path].append(json.loads(body))
        return {"allow": True}

    with Receiver(answer) as receiver, Server(**receiver.settings, ACCOUNTS__ENABLED="true") as server:
        yield server


@pytest.fixture(scope="session")
def document(server):
    return server.document()
