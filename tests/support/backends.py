import pytest


def only(*names):
    """Run a test on just these backends."""
    return pytest.mark.parametrize("backend", names, indirect=True)
