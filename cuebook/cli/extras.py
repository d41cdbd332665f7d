"""Names the extra to install, in place of an import's traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuebook.model.errors import ConfigurationError

_EXTRAS = {
    **dict.fromkeys(
        ["aiosmtpd", "email_validator", "httpx", "idna", "jinja2", "phonenumbers"], "actors"
    ),
    **dict.fromkeys(["fastapi", "uvicorn"], "web"),
}


@contextmanager
def needing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get(error.name or "")) is None:
            raise
        raise ConfigurationError(
            f"{error.name} is missing: pip install 'cuebook[{extra}]'"
        ) from error
