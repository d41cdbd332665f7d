"""Dramatiq's Broker, Consumer and Actor over the ledger, and the upkeep of a worker's claims."""
