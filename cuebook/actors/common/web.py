"""What the ready actors' routes share. It needs the `web` extra."""

from typing import Annotated

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict


class Body(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")


async def _raw_body(request: Request) -> bytes:
    return await request.body()


RawBody = Annotated[bytes, Depends(_raw_body)]
