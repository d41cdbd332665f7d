"""Stored credentials, and the generations of their verification."""
