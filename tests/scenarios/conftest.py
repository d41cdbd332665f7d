from tests.processes.conftest import site

__all__ = ["site"]
