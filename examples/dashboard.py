"""Opens the dashboard on the demo's data, with a worker that sends only to the sandbox."""

import os
import sys

from demo import LEDGER, forget_settings

from cuebook.cli import main
from cuebook.sandbox import Sandbox

if __name__ == "__main__":
    if not LEDGER.exists():
        sys.exit("The demo has left no data yet. Run ./dev run first.")
    forget_settings()
    with Sandbox() as sandbox:
        os.environ.update(
            sandbox.environment(),
            CUEBOOK_DATABASE_URL=f"sqlite:///{LEDGER}",
            CUEBOOK_LOG_LEVEL="warning",
            WORKER_HEARTBEAT_PATH=str(LEDGER.with_name("heartbeat")),
        )
        print("Open the link below. Ctrl-C stops the server.", flush=True)
        main(["up", "--port", "0", "--metrics-port", "0"])
