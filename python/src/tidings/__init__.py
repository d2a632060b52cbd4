"""The client library of Tidings, a self-hosted chat backend, for backends and bots."""

from . import types
from ._async.client import AsyncClient
from ._async.listener import AsyncListener
from ._blocking.client import Client
from ._blocking.listener import Listener
from ._callbacks import SignatureError, allow, refuse, verify_check, verify_webhook
from ._errors import TidingsError
from ._storage import FileStorage, Storage
from ._tokens import sign_token

__all__ = [
    "AsyncClient",
    "AsyncListener",
    "Client",
    "FileStorage",
    "Listener",
    "SignatureError",
    "Storage",
    "TidingsError",
    "allow",
    "refuse",
    "sign_token",
    "types",
    "verify_check",
    "verify_webhook",
]
