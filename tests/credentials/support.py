import hashlib

from tests.support.waiting import eventually

KEYS = {
    name: hashlib.sha256(name.encode()).hexdigest()
    for name in ("DATA_ENCRYPTION_KEY", "CUEBOOK_ISSUER_KEY")
}


def requests(count):
    return [
        {"reference": f"r{n}", "credential": {"credentialSubject": {"name": f"Private {n}"}}}
        for n in range(count)
    ]


def work(book, *lanes):
    with book.worker(lanes or None) as worker:
        eventually(lambda: worker.is_idle, timeout=60)


def change(book, table, **values):
    with book.transaction() as connection:
        connection.execute(table.update().values(values))
