"""The sidecar: it fires schedules, prunes the ledger and serves the metrics."""
