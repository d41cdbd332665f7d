import pytest

from cuebook import InvalidInput
from cuebook.actors.commerce.activation.sims import check_msisdn, check_sim

ICCID = "8996601000000000012"


@pytest.mark.parametrize(
    "typed",
    [
        " 89966 01000 00000 0012 ",
        "8996-6010-0000-0000-012",
        f"{ICCID}F",
        f"'{ICCID}",
        f"\u200e{ICCID}",
        ICCID.translate(str.maketrans("0123456789", "٠١٢٣٤٥٦٧٨٩")),
    ],
)
def test_ordinary_spellings_of_an_iccid(typed):
    assert check_sim("physical", typed) == ICCID


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (None, "needs its ICCID"),
        (ICCID[:-1], "18 digits"),
        (ICCID[:-1] + "3", "check digit"),
        ("12" + ICCID[2:], "start with 89"),
        (ICCID.replace("0", "O"), "not digits"),
        ("8.9966E+18", "spreadsheet"),
    ],
)
def test_a_bad_iccid_is_refused_with_the_reason(typed, cause):
    with pytest.raises(InvalidInput, match=cause):
        check_sim("physical", typed)


def test_a_lines_number_is_a_saudi_mobile():
    assert check_msisdn("051-234 5678") == "+966512345678"
    with pytest.raises(InvalidInput, match="Saudi"):
        check_msisdn("+201001234567")
