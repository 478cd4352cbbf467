from hnn_dist.notes import collecting, gathered, note


def test_a_warning_is_shown_once_and_counted_in_full(caplog, notes):
    with gathered():
        note("odd rows", "line 3")
        note("odd rows", "line 9", 2)
    note("odd rows", "another file")
    assert caplog.messages == ["odd rows (3 times, first in line 3)"]
    assert notes == {"odd rows": {"count": 4, "example": "line 3"}}


def test_a_quiet_block_keeps_its_warnings_to_itself(caplog, notes):
    with collecting(quiet=True) as inner:
        note("odd rows", "line 3")
    assert (list(inner), notes, caplog.messages) == (["odd rows"], {}, [])
