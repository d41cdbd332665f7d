"""Names the extra to install, in place of an import's traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuebook.model.errors import ConfigurationError

_EXTRAS = {
    "actors": {"aiosmtpd", "babel", "base58", "cachetools", "cryptography", "email_validator"}
    | {"httpx", "idna", "iso4217", "jinja2", "joserfc", "jsonschema_rs", "phonenumbers", "pyld"}
    | {"python_calamine", "rfc8785", "segno", "stdnum", "webencodings", "xlrd"},
    "web": {"anyio", "fastapi", "jinja2", "starlette", "uvicorn"},
}


@contextmanager
def needing_extras() -> Iterator[None]:
    """Turn the failed import of a library that an extra brings into a `ConfigurationError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRAS.items():
            if error.name in modules:
                remedy = f"pip install 'cuebook[{extra}]'"
                raise ConfigurationError(f"{error.name} is missing: {remedy}") from error
        raise
