"""Signs users' tokens without asking the server."""

import math
import time

import jwt

SECRET_BYTES_MIN = 32


def sign_token(
    secret: str, user: str, *, ttl_seconds: int = 3600, name: str | None = None, tenant: str | None = None
) -> str:
    """Signs a token with the server's `jwt_secret`. `name` counts only if the server has not seen the user yet."""
    # The server also ignores the white space around a secret that it reads from a file or a variable.
    key = secret.strip().encode()
    if len(key) < SECRET_BYTES_MIN:
        raise ValueError(f"secret must be the server's jwt_secret, which has at least {SECRET_BYTES_MIN} bytes")
    if not isinstance(user, str) or not user:
        raise ValueError(f"user must be a string that is not empty, and is {user!r}")
    if ttl_seconds <= 0:
        raise ValueError(f"ttl_seconds must be above 0, and is {ttl_seconds}")
    now = time.time()
    claims = {"sub": user, "iat": int(now), "exp": math.ceil(now + ttl_seconds), "name": name, "tenant": tenant}
    return jwt.encode({claim: value for claim, value in claims.items() if value is not None}, key, "HS256")
