import io
import json
import logging
import logging.handlers

import pytest

from cuebook import State
from cuebook.observability.formatter import log_formatter
from cuebook.observability.logs import BurstHandler, Lines, LogQueue, log
from cuebook.variables import Variables


@pytest.mark.parametrize("environment", ["development", "production"])
def test_they_read_as_structlog_would_write_them(environment, caplog, monkeypatch):
    monkeypatch.setenv("CUEBOOK_ENV", environment)
    monkeypatch.setenv("LOG_REDACT_PATHS", "lane")
    fields = {"lane": "hidden", "state": State.HELD, "seconds": 0.25, "why": "a b=\n'c'"}
    log(logging.WARNING, "job held", **fields, none=None, reason=OSError("مرحبا"))
    log(logging.ERROR, "bare")
    formatter = log_formatter(Variables())

    def timeless(line):
        if environment == "production":
            return json.loads(line) | {"timestamp": ""}
        return line.partition("Z ")[2].rstrip()

    for record in caplog.records:
        assert timeless(formatter.format(record)) == timeless(formatter.general.format(record))
    assert "hidden" not in formatter.format(caplog.records[0])


@pytest.mark.parametrize("text", ["bare", "", "a b", "a=b", "a b=c", "it's", "a\tb", "{0}", "é"])
def test_a_plain_line_is_quoted_as_structlog_would(text, caplog):
    log(logging.WARNING, "{job} held", why=text, attempt=2, seconds=0.25)
    formatter, [record] = log_formatter(Variables()), caplog.records
    ours, theirs = formatter.format(record), formatter.general.format(record)
    assert ours.partition("Z ")[2] == theirs.partition("Z ")[2]


@pytest.mark.parametrize("odd", ["c", "a b", "a=b", "a\nb", "%s", None])
def test_lines_that_are_formatted_together_read_as_each_would_alone(odd):
    rows, formatter = [("a", 1), (odd, 2), ("b", 0.5)], log_formatter(Variables())
    lines = Lines(logging.INFO, "job completed", ("why", "attempt"), rows, 1.5)
    alone = [formatter.format_lines(lines._replace(rows=[row]))[0] for row in rows]
    assert formatter.format_lines(lines) == alone
    assert alone[0].endswith(" attempt=1 why=a")


@pytest.fixture
def stream():
    handler = BurstHandler(log_formatter(Variables()))
    handler.setStream(stream := io.StringIO())
    stream.handler = handler
    return stream


def write_through_a_queue(stream, monkeypatch, *others):
    monkeypatch.setattr(logging.getLogger(), "handlers", [stream.handler, *others])
    queue = LogQueue()
    for n in range(20):
        level = logging.ERROR if n == 11 else logging.INFO
        queue.put(Lines(level, str(n), ("n",), [(n,)], 86_400.25))
    queue.start()
    queue.close(10)
    return stream.getvalue().splitlines()


def test_a_burst_goes_out_in_order_and_reads_as_records_would(stream, monkeypatch):
    as_a_burst = write_through_a_queue(stream, monkeypatch)
    assert as_a_burst[0] == f"1970-01-02T00:00:00.250000Z [info     ] {'0':<30} n=0"
    assert [line.rpartition("=")[2] for line in as_a_burst] == [str(n) for n in range(20)]

    hosts = logging.handlers.BufferingHandler(100)
    assert write_through_a_queue(stream, monkeypatch, hosts)[20:] == as_a_burst
    assert len(hosts.buffer) == 20


def test_a_hosts_filter_sees_each_line_of_a_burst(stream, monkeypatch):
    stream.handler.addFilter(lambda record: record.cuebook["n"] < 3)
    assert len(write_through_a_queue(stream, monkeypatch)) == 3
