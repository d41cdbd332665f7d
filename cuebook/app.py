"""The ready actors, configured from the environment: the default APP of every command."""

from cuebook import Cuebook
from cuebook.actors import commerce, notifications

__all__ = ["book"]

book = Cuebook()
notifications.install(book)
commerce.install(book)
