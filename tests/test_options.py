from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

from hnn_dist import InputError
from hnn_dist.options import POSITIVE, build, flatten, option


@dataclass(frozen=True)
class Inner:
    rate: float | Literal["auto"] = option("auto", within=POSITIVE, help="")
    count: int | None = option(None, help="")


@dataclass(frozen=True, kw_only=True)
class Outer:
    file: Path = option(positional=True, help="")
    sizes: tuple[int, ...] = option((), help="")
    quick: bool = option(False, help="")
    inner: Inner


def test_text_and_objects_give_the_same_options():
    expected = Outer(file=Path("a"), sizes=(1, 200_000), inner=Inner(0.25, 3))
    assert (
        build(Outer, {"file": "a", "sizes": ["1", "2e5"], "rate": "1/4", "count": "3"}) == expected
    )
    assert build(Outer, flatten(expected)) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rate": "0"}, "^rate must be greater than 0"),
        ({"rate": "nan"}, "^rate must be a number or 'auto'"),
        ({"rate": float("inf")}, "^rate must be a number"),
        ({"rate": "1/0"}, "^rate must be a number"),
        ({"count": 1.5}, "^count must be a whole number"),
        ({"count": True}, "^count must be a whole number"),
        ({"quick": "maybe"}, "^quick must be true or false"),
        ({"raet": 1}, "unknown option 'raet': did you mean 'rate'"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(InputError, match=message):
        build(Outer, {"file": "a"} | values)


def test_a_missing_value_is_named():
    with pytest.raises(InputError, match="FILE is required"):
        build(Outer, {})
