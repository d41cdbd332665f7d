"""Who may use the API."""

import hmac
from hashlib import sha256

from cuebook.model.errors import ConfigurationError
from cuebook.settings import Settings
from cuebook.web.errors import Refusal

_SHORTEST_IN_PRODUCTION = 24


class Token:
    def __init__(self, settings: Settings) -> None:
        token = settings.text("CUEBOOK_API_TOKEN")
        if token and not (token.isascii() and token.isprintable()):
            raise ConfigurationError("CUEBOOK_API_TOKEN must be printable ASCII")
        if token and settings.environment == "production" and len(token) < _SHORTEST_IN_PRODUCTION:
            raise ConfigurationError(
                f"CUEBOOK_API_TOKEN must have at least {_SHORTEST_IN_PRODUCTION} characters"
                " in production"
            )
        self._digest = _digest(token) if token else None

    def check(self, authorization: str) -> None:
        if self._digest is None:
            raise Refusal(401, "API_CLOSED", "the API is closed until CUEBOOK_API_TOKEN is set")
        scheme, _, given = authorization.strip().partition(" ")
        matches = hmac.compare_digest(_digest(given.strip()), self._digest)
        if not (matches and scheme.lower() == "bearer"):
            raise Refusal(401, "UNAUTHORIZED", "send the API's token as Authorization: Bearer")


def _digest(token: str) -> bytes:
    """Digests are all as long, so comparing them does not give the token's length away."""
    return sha256(token.encode()).digest()
