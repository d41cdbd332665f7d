from contextlib import ExitStack

import httpx
import pytest

from cuebook.web import create_app
from cuebook.web.server import serving
from tests.web.support import BEARER, TOKEN


@pytest.fixture(autouse=True)
def _token(_own_settings, monkeypatch):
    monkeypatch.setenv("CUEBOOK_API_TOKEN", TOKEN)


@pytest.fixture
def serve():
    """Serves a book, or an application, on a real socket. Gives a client that has the token."""
    with ExitStack() as stack:

        def serve(app):
            app = app if callable(app) else create_app(app)
            port = stack.enter_context(serving(app, "127.0.0.1", 0))
            url = f"http://127.0.0.1:{port}"
            client = httpx.Client(base_url=url, headers=BEARER, timeout=60, verify=False)
            return stack.enter_context(client)

        yield serve
