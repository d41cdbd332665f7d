"""Cuebook beside stock Dramatiq, on the same servers in the same run."""
