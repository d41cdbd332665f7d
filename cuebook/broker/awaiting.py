"""Sending from an event loop without blocking it."""

import asyncio
import sys
from collections.abc import Callable
from typing import TypeVar

from cuebook.model.errors import InvalidInput

T = TypeVar("T")


async def off_the_loop(send: Callable[[object], T], session: object) -> T:
    """`send(session)`, in an async session's own transaction, or else on a thread."""
    if session is None:
        return await asyncio.to_thread(send, None)
    if "sqlalchemy.ext.asyncio" in sys.modules:  # it needs greenlet, which other hosts may lack
        from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

        session = session() if isinstance(session, async_scoped_session) else session
        if isinstance(session, AsyncSession | AsyncConnection):
            return await session.run_sync(send)
    raise InvalidInput(
        f"session= takes an AsyncSession or AsyncConnection here, not {type(session).__name__}"
    )
