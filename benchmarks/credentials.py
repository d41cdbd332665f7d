"""Issuances and verifications a second, by one worker process."""

import os
import secrets
import time
from contextlib import closing

from cuebook import Cuebook
from cuebook.actors.credentials import install
from cuebook.actors.credentials.issuance.jobs import ISSUE
from cuebook.actors.credentials.library.jobs import VERIFY
from cuebook.cli.tables import print_table

BATCHES, ITEMS = 2, 500


def measure(postgres, redis):
    os.environ.update(
        {name: secrets.token_hex(32) for name in ("DATA_ENCRYPTION_KEY", "CUEBOOK_ISSUER_KEY")}
    )
    subject = {f"field{n}": "x" * 40 for n in range(40)}
    requests = [{"credential": {"credentialSubject": subject}}] * ITEMS
    with closing(Cuebook(postgres.create_database(), redis.url)) as book:
        package = install(book)
        book.migrate()

        def submit():
            return [
                package.batches.submit(requests, key=secrets.token_hex())["id"]
                for _ in range(BATCHES)
            ]

        def rate(lanes, lane, jobs):
            wanted, started = book.counts(lane)["completed"] + jobs, time.perf_counter()
            with book.worker(lanes):
                while book.counts(lane)["completed"] < wanted:
                    time.sleep(0.2)
                return BATCHES * ITEMS / (time.perf_counter() - started)

        ids = submit()
        rates = {"issued": rate([ISSUE], ISSUE, BATCHES)}
        rates["verified"] = rate([VERIFY], VERIFY, BATCHES * ITEMS)
        for item in package.batches.get(ids[-1])["items"]:
            assert (
                package.library.get(item["credentialId"])["verification"]["summary"] == "verified"
            )
        submit()
        rates["issued while verifying"] = rate([ISSUE, VERIFY], ISSUE, BATCHES)
    rows = [[name, round(each), round(60 * each)] for name, each in rates.items()]
    print_table(["credentials", "a second", "a minute"], rows)
