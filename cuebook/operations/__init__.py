"""What people ask of the ledger and do to it: `book.jobs`, `book.lanes` and the status report."""
