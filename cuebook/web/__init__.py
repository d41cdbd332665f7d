"""The HTTP front door: the dashboard, the API and packages' routes, behind one set of guards."""

from cuebook.web.application import create_app

__all__ = ["create_app"]
