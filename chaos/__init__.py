"""Runs jobs through faults, and then checks Cuebook's guarantees. See docs/guarantees.md."""
