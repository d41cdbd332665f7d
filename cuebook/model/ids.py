"""Spells UUIDs as `uuid` does, without its objects, which cost a tenth of a bulk send."""

import hashlib
import os
import time

_WITH_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


def new_job_id() -> str:
    """Return a UUID that is random but for its first three digits, which count seconds.

    So jobs that were sent together share pages of the index of IDs, which each claim writes to.
    The next nine digits tell them apart where an ID is shown short.
    """
    return _spell(f"{int(time.time()) % 4096:03x}{os.urandom(15).hex()}", "4")


def named_id(namespace: bytes, name: str) -> str:
    """Return `str(uuid5(UUID(bytes=namespace), name))`."""
    return _spell(hashlib.sha1(namespace + name.encode(), usedforsecurity=False).hexdigest(), "5")


def _spell(x: str, version: str) -> str:
    return f"{x[:8]}-{x[8:12]}-{version}{x[13:16]}-{_WITH_VARIANT[x[16]]}{x[17:20]}-{x[20:32]}"
