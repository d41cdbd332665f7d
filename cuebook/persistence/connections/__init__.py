"""Connections to the ledger, and what differs between SQLite and PostgreSQL in opening them."""
