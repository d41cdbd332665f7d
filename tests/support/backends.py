import pytest

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


def only(*names):
    """Run a test on just these backends."""
    return pytest.mark.parametrize("backend", names, indirect=True)


def parameter(item, name):
    """Give what a collected test has for this parameter, or None."""
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None
