"""The HTTP front door: every package's routes, behind one set of guards."""

from cuebook.web.application import create_app

__all__ = ["create_app"]
