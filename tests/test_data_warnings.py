import warnings

import pytest

from hnn_dist.data_warnings import collecting, gathered, warn_about_data
from hnn_dist.errors import DataWarning, command_line


def warn_three_times():
    with gathered():
        warn_about_data("odd rows: set --encoding", "line 3")
        warn_about_data("odd rows: set --encoding", "line 9", 2)
    warn_about_data("odd rows: set --encoding", "another file")


def test_python_gets_one_warning_at_its_own_line_with_the_full_count(caplog, notes):
    with pytest.warns(DataWarning) as warned:
        warn_three_times()
    (warning,) = warned
    assert str(warning.message) == "odd rows: set encoding (3 times, first in line 3)"
    assert warning.filename == __file__ and not caplog.messages
    assert notes == {"odd rows: set --encoding": {"count": 4, "example": "line 3"}}


def test_a_command_logs_it_instead(caplog, notes):
    with command_line(), warnings.catch_warnings(action="error"):
        warn_three_times()
    assert caplog.messages == ["odd rows: set --encoding (3 times, first in line 3)"]


def test_it_can_be_made_an_error():
    with warnings.catch_warnings(action="error", category=DataWarning), pytest.raises(DataWarning):
        warn_about_data("odd rows", "line 3")


def test_a_quiet_block_keeps_its_warnings_to_itself(notes):
    with warnings.catch_warnings(action="error"), collecting(quiet=True) as inner:
        warn_about_data("odd rows", "line 3")
    assert (list(inner), notes) == (["odd rows"], {})
