"""What Dramatiq's own middleware does, done on the ledger, so that its programs run unchanged."""
