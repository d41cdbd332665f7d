"""The ready actors, configured from the environment: the default APP of every command."""

from cuebook import Cuebook
from cuebook.actors import commerce, credentials, notifications

__all__ = ["book"]

book = Cuebook()
notifications.install(book)
commerce.install(book)
credentials.install(book, optional=True)
