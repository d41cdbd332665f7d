"""`Cron.after` beside an oracle that walks the clock and knows nothing of how fields are read."""

from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from cuebook.model.cron import Cron
from cuebook.model.schedules import Schedule
from tests.model.seeded import seeded

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)

# Clocks that go forward and back: by an hour, at midnight, by half an hour, and by a whole day.
CHANGES = [
    ("Europe/Berlin", "2026-03-29T01:00Z"),
    ("Europe/Berlin", "2026-10-25T01:00Z"),
    ("America/Santiago", "2023-04-02T03:00Z"),
    ("America/Santiago", "2023-09-03T04:00Z"),
    ("Australia/Lord_Howe", "2023-04-01T15:00Z"),
    ("Australia/Lord_Howe", "2023-09-30T15:30Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
]


@st.composite
def fields(draw, first, last):
    """A field's text, and the values that it means."""
    low = draw(st.integers(first, last))
    high, step = draw(st.integers(low, last)), draw(st.integers(1, last))
    listed = draw(st.sets(st.integers(first, last), min_size=1, max_size=4))
    meanings = {
        "*": range(first, last + 1),
        f"*/{step}": range(first, last + 1, step),
        f"{low}-{high}": range(low, high + 1),
        f"{low}-{high}/{step}": range(low, high + 1, step),
        ",".join(map(str, sorted(listed))): listed,
    }
    return draw(st.sampled_from(list(meanings.items())))


moments = st.datetimes(datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2100-01-01"))


@seeded
@given(fields(0, 59), fields(0, 23), fields(1, 31), fields(1, 12), fields(0, 6), moments)
def test_the_next_time_is_the_first_that_matches(minute, hour, day, month, weekday, moment):
    def fires_on(date):
        matches = date.day in day[1], int(f"{date:%w}") in weekday[1]
        both_given = "*" not in (day[0], weekday[0])
        return date.month in month[1] and (any(matches) if both_given else all(matches))

    midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=UTC)
    moment = moment.replace(tzinfo=UTC)
    times = (
        date.replace(hour=h, minute=m)
        for date in filter(fires_on, (midnight + n * DAY for n in range(9 * 366)))
        for h in sorted(hour[1])
        for m in sorted(minute[1])
    )
    expected = next((time for time in times if time > moment), None)
    try:
        found = Cron(" ".join(text for text, _ in (minute, hour, day, month, weekday))).after(
            moment
        )
    except ValueError:
        found = None  # as for the 30th of February
    assert found == expected


@seeded
@given(fields(0, 59), fields(0, 23), st.sampled_from(CHANGES), st.integers(-200, 200))
def test_a_change_of_the_clocks_follows_the_stated_rule(minute, hour, change, offset):
    zone, changed_at = ZoneInfo(change[0]), datetime.fromisoformat(change[1])
    before = (changed_at - MINUTE).astimezone(zone).utcoffset()
    gap = changed_at.astimezone(zone).utcoffset() - before
    assert gap

    def matches(local):
        return local.minute in minute[1] and local.hour in hour[1]

    def fires(instant):
        local = instant.astimezone(zone)
        made_up_for = changed_at <= instant < changed_at + gap and matches(instant + before)
        return made_up_for or (matches(local) and (not local.fold or len(hour[1]) == 24))

    cron, moment = Cron(f"{minute[0]} {hour[0]} * * *"), changed_at + offset * MINUTE
    for _ in range(3):
        expected = next(filter(fires, (moment + n * MINUTE for n in count(1))))
        assert cron.after(moment, zone) == expected
        moment = expected


@seeded
@given(st.text("0123456789*/,-?#lLhH() mon@", max_size=16))
def test_any_text_is_refused_with_a_reason_or_gives_a_later_time(text):
    moment = datetime(2027, 1, 1, tzinfo=UTC)
    try:
        cron = Cron(text)
    except ValueError as error:
        reason = str(error)
    else:
        reason = cron.after(moment) > moment
    assert reason


@seeded
@given(st.integers(100, 10**8), st.integers(0, 10**12), st.integers(0, 10**10))
def test_an_interval_skips_missed_ticks_and_keeps_its_phase(every, last, late):
    tick = Schedule("s", "actor", "[]", every, None, "UTC").next_tick(last, last + late)
    assert 0 < tick - (last + late) <= every
    assert (tick - last) % every == 0
