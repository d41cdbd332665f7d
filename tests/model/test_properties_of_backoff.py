import random
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from cuebook import Retry
from tests.model.seeded import seeded

WEEK = 7 * 86400

delays = st.floats(0, WEEK)
backoffs = delays | st.lists(delays, min_size=1, max_size=5)
failures = st.integers(1, 30) | st.integers(1, 10**9)


@seeded
@given(delays, st.none() | delays, failures)
def test_one_backoff_doubles_up_to_its_cap_or_a_week(first, cap, failed):
    retry, ceiling = Retry(backoff=first, cap=cap), WEEK if cap is None else cap
    assert retry.delay(1) == min(first, ceiling)
    assert retry.delay(failed) <= retry.delay(failed + 1) <= ceiling
    if failed <= 30:
        assert retry.delay(failed + 1) == min(2 * retry.delay(failed), ceiling)


@seeded
@given(st.lists(delays, min_size=1, max_size=5))
def test_a_list_is_followed_and_then_repeats_its_last_delay(listed):
    retry = Retry(backoff=listed)
    assert [retry.delay(n + 1) for n in range(8)] == (listed + listed[-1:] * 8)[:8]


@seeded
@given(backoffs, st.none() | delays, st.floats(0, 1), failures, st.integers())
def test_jitter_only_lengthens_a_delay_and_never_past_the_cap(backoff, cap, jitter, failed, seed):
    plain = Retry(backoff=backoff, cap=cap).delay(failed)
    with patch("random.uniform", random.Random(seed).uniform):
        jittered = Retry(backoff=backoff, cap=cap, jitter=jitter).delay(failed)
    assert plain <= jittered <= plain * (1 + jitter)
    assert cap is None or jittered <= cap


@seeded
@given(st.integers(1, 50), st.none() | st.integers(1, 100), st.integers(1, 50))
def test_a_new_budget_always_has_starts_enough_for_its_attempts(attempts, max_starts, new):
    retry = Retry(attempts, max_starts=max_starts).with_attempts(new)
    assert retry.attempts == new
    assert retry.allows_start_after(new - 1)
