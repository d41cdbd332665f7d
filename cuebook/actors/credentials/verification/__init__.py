"""Judges a credential. Nothing here knows of the ledger or of jobs."""
