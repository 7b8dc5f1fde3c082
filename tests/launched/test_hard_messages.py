"""Messages that are huge, countless or oddly laid out, and calls without end, between real ranks."""

import json
from pathlib import Path

import pytest
from launching import python

PROGRAMS = Path(__file__).with_name("hard_programs.py")


def result_of(name, ranks):
    return json.loads(python(PROGRAMS, name, ranks=ranks).out)


def test_every_layout_and_byte_order_travels_also_with_more_ranks_than_rows():
    assert result_of("layouts", ranks=3)["ranks_at_work"] == 3


@pytest.mark.slow
def test_a_message_over_2_gib():
    assert result_of("huge_message", ranks=2)["largest_message"] > 2**31


@pytest.mark.slow
def test_more_messages_than_tags():
    assert result_of("countless_messages", ranks=3)["most_uses_of_a_tag"] > 3


@pytest.mark.slow
def test_2000_calls_of_which_a_tenth_raise_leak_nothing():
    ranks = result_of("many_calls", ranks=3)
    assert sum(rank["raised"] for rank in ranks) == 200
    for rank in ranks:
        assert rank["raised"] and rank["requests"] > 2000, rank
        assert rank["open_requests"] == rank["stray_messages"] == rank["descriptors"] == rank["residents"] == 0, rank
        assert rank["objects"] < 100 and rank["resident_bytes"] < 8 << 20, rank  # a tile for each failure is 28 MB
