"""Sends recipients.csv by email and SMS, through the real clients, to the sandbox.

It uses a new SQLite ledger and no settings of yours, so no message leaves this machine.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from cuebook import Cuebook
from cuebook.actors import notifications
from cuebook.sandbox import Sandbox

RECIPIENTS = Path(__file__).resolve().with_name("recipients.csv")
LEDGER = RECIPIENTS.parents[1] / ".cuebook/demo/ledger.db"  # kept for dashboard.py
BODY = "Hello {{ name }}, order {{ order }} is on its way."
EMAIL = ["--subject", "Order {{ order }}", "--body", BODY]
SMS = ["--channel", "sms", "--body", BODY]


def notify(options: list[str]) -> None:
    print(f"\n$ cuebook notify examples/recipients.csv {shlex.join(options)} --run", flush=True)
    command = [sys.executable, "-m", "cuebook", "notify", RECIPIENTS, *options, "--run"]
    if status := subprocess.call(command):
        sys.exit(status)


def forget_settings() -> None:
    for name in [name for name in os.environ if name.startswith("CUEBOOK_")]:
        del os.environ[name]


def main() -> None:
    forget_settings()
    shutil.rmtree(LEDGER.parent, ignore_errors=True)
    with Sandbox() as sandbox:
        os.environ.update(sandbox.environment(), CUEBOOK_DATABASE_URL=f"sqlite:///{LEDGER}")

        print("Lina has opted out of email. The mail server will turn Omar's away once.")
        book = Cuebook()
        notifications.install(book).opt_out("email", notifications.Recipient("lina@example.com"))
        book.close()
        sandbox.fail("smtp", "refuse", to="omar@example.com")

        notify(EMAIL)
        notify(SMS)
        print("\nThe same command again sends nothing twice.")
        notify(EMAIL)

        print(f"\nThe sandbox took {len(sandbox.accepted())} messages:")
        for message in sandbox.accepted():
            print(f"  {message.provider:<7}{message.to:<19}{message.body.strip()}")
    print("\nTo see these jobs in the dashboard: ./dev run dashboard")


if __name__ == "__main__":
    main()
