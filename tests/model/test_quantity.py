import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.model.durations import parse_duration
from sublet.model.errors import SubletError
from sublet.model.quantity import LARGEST, QuantityError, format_bytes, format_cpu, milli, whole


@pytest.mark.parametrize(
    ("quantity", "thousandths"),
    [("500m", 500), ("0.1", 100), (0.3, 300), (2, 2000), ("1.", 1000), (".5", 500), (" +2k ", 2_000_000),
     ("1e-3", 1), ("1n", 1), ("1.0001", 1001), (None, 0)],
)  # fmt: skip
def test_thousandths_are_exact_and_rounded_up(quantity, thousandths):
    assert milli(quantity) == thousandths


@pytest.mark.parametrize(
    ("quantity", "units"),
    [("1.5Gi", 1536 * 2**20), ("1E", 10**18), ("1E3", 1000), ("200m", 1), ("9007199254740993", 2**53 + 1)],
)
def test_whole_units_are_exact_and_rounded_up(quantity, units):
    assert whole(quantity) == units


@pytest.mark.parametrize(
    "quantity", ["", "1K", "1 Gi", "1gi", "1GB", "-1", "1e999", "1e99999999", "9" * 5000, "٣", "NaN"]
)
def test_an_impossible_quantity_is_refused_in_few_words(quantity):
    with pytest.raises(QuantityError) as refusal:
        whole(quantity)
    assert len(str(refusal.value)) < 200


@given(st.integers(0, LARGEST))
def test_what_is_formatted_reads_back(value):
    assert whole(format_bytes(value)) == milli(format_cpu(value)) == value


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), ("7d", 604800), (" 6H ", 21600), ("0", 0)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-1s", "soon"])
def test_a_duration_needs_a_unit(text):
    with pytest.raises(SubletError, match="give a unit"):
        parse_duration(text)
