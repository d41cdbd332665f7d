import uuid

from cuebook.model.ids import named_id, new_job_id


def test_ids_are_those_of_the_standard_library():
    for n in range(200):
        text = new_job_id()
        assert str(made := uuid.UUID(text)) == text
        assert (made.version, made.variant) == (4, uuid.RFC_4122)
        assert named_id(made.bytes, f"é\0{n}") == str(uuid.uuid5(made, f"é\0{n}"))


def test_only_the_first_three_digits_of_a_jobs_id_follow_the_clock(monkeypatch):
    for second, start in (4095.9, "fff"), (4096, "000"), (4096 * 400_000 + 10, "00a"):
        monkeypatch.setattr("time.time", lambda second=second: second)
        ids = [new_job_id().replace("-", "") for _ in range(2000)]
        assert {id[:3] for id in ids} == {start}
        assert [len(set(digits)) for digits in zip(*ids, strict=True)][3:] == (
            [16] * 9 + [1] + [16] * 3 + [4] + [16] * 15
        )
