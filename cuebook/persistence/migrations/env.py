"""Alembic's entry point, shared by the engine and by every package that adds migrations."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
