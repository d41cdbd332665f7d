"""Issuing credentials in batches, and revoking them."""
