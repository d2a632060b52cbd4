import pytest

from server import Server
from tidings import Client


@pytest.fixture(scope="session")
def shared_server():
    with Server(ACCOUNTS__ENABLED="true") as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A module whose tests stop the server replaces this with one of its own."""
    return shared_server


@pytest.fixture
def system(server):
    with Client(server.url, server.admin_key) as client:
        yield client
