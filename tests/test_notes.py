from hnn_dist.data_warnings import collecting, gathered, warn_about_data


def test_a_warning_is_shown_once_and_counted_in_full(caplog, notes):
    with gathered():
        warn_about_data("odd rows", "line 3")
        warn_about_data("odd rows", "line 9", 2)
    warn_about_data("odd rows", "another file")
    assert caplog.messages == ["odd rows (3 times, first in line 3)"]
    assert notes == {"odd rows": {"count": 4, "example": "line 3"}}


def test_a_quiet_block_keeps_its_warnings_to_itself(caplog, notes):
    with collecting(quiet=True) as inner:
        warn_about_data("odd rows", "line 3")
    assert (list(inner), notes, caplog.messages) == (["odd rows"], {}, [])
