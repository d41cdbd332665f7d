"""Repeats a function in the background, for as long as a statement may keep its caller waiting."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(name: str, period: float, function: Callable[[], object]) -> Iterator[None]:
    """Call the function on a thread of that name after each period, until the block ends."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(period):
            function()

    thread = threading.Thread(target=repeat, name=f"cuebook-{name}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
