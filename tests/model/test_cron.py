from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from cuebook.model.cron import Cron

BERLIN = ZoneInfo("Europe/Berlin")


def times(expression, start, count, form, zone=UTC):
    cron, moment, found = Cron(expression), datetime.fromisoformat(f"{start}Z"), []
    for _ in range(count):
        moment = cron.after(moment, zone)
        found.append(f"{moment:{form}}")
    return " ".join(found)


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 0 * * 0", "01-03 01-10 01-17"),
        ("0 0 * * 7", "01-03 01-10 01-17"),
        ("0 0 * * 1-5", "01-04 01-05 01-06"),
        ("0 0 * * 5-7", "01-02 01-03 01-08"),
        ("0 0 * * 1/2", "01-03 01-04 01-06"),
        ("0 0 13 * FRI", "01-08 01-13 01-15"),
        ("0 0 */2 * 1", "01-03 01-04 01-05"),
        ("0 0 15,L * *", "01-15 01-31 02-15"),
        ("0 0 * * friL", "01-29 02-26 03-26"),
        ("0 0 13 * 1#2", "01-11 01-13 02-08"),
        ("0 0 1 feb,mar ?", "02-01 03-01 02-01"),
        ("0 */48 * * *", "01-02 01-03 01-04"),
        ("@weekends", "01-02 01-03 01-09"),
    ],
)
def test_days(expression, days):
    assert times(expression, "2027-01-01T00:00", 3, "%m-%d") == days


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("5/25 * * * *", "00:05:00 00:30:00 00:55:00"),
        ("*/15 * * * * *", "00:00:15 00:00:30 00:00:45"),
        ("5-5 * * * *", "00:05:00 01:05:00 02:05:00"),
        ("5 * * *", "05:00:00 05:01:00 05:02:00"),
    ],
)
def test_times_of_day(expression, expected):
    assert times(expression, "2027-01-01T00:00", 3, "%X") == expected


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2026-03-28T00:00", "28T01:30 29T01:30 30T00:30"),
        ("30 2 * * *", "2026-10-24T00:00", "24T00:30 25T00:30 26T01:30"),
        ("30 * * * *", "2026-03-29T00:00", "29T00:30 29T01:30 29T02:30"),
        ("30 * * * *", "2026-10-25T00:00", "25T00:30 25T01:30 25T02:30"),
    ],
)
def test_clock_changes(expression, start, expected):
    assert times(expression, start, 3, "%dT%H:%M", BERLIN) == expected


def test_h_is_spread_by_name_and_the_same_in_every_process():
    start = datetime(2027, 1, 1, tzinfo=UTC)
    assert Cron("H * * * *", "a").after(start).minute == (0xE8B7BE43 >> 6) % 60
    minutes = {Cron("H(10-19) * * * *", str(n)).after(start).minute for n in range(200)}
    assert minutes == set(range(10, 20))


@pytest.mark.parametrize(
    "expression",
    [
        *("", "@midnight", "* * * * * * *", "60 * * * *", "*/0 * * * *", "1,1 * * * *"),
        *("0 22-2 * * *", "0 0 30 2 *", "0 0 15W * *", "0 0 * * L5", "0 0 * * 0,7"),
        *("0 0 * * fri-sun", "0 0 * * 1#1,3#2", "0 0 * * 1#6", "0 0 * * L", "٥ * * * *"),
    ],
)
def test_what_cron_parser_refuses(expression):
    with pytest.raises(ValueError, match=r"\w"):
        Cron(expression)
