"""Comparing today's JSON with an earlier release's, which may gain keys and must lose none."""

import pytest


def assert_holds(now, earlier, tolerance=0.0, at=""):
    """Everything in `earlier` is in `now`, with numbers within the relative `tolerance`."""
    if isinstance(earlier, dict):
        assert isinstance(now, dict), at
        for key, value in earlier.items():
            assert key in now, f"{at}.{key} is gone"
            assert_holds(now[key], value, tolerance, f"{at}.{key}")
    elif isinstance(earlier, list):
        assert len(now) == len(earlier), f"{at}: {now} was {earlier}"
        for place, pair in enumerate(zip(now, earlier, strict=True)):
            assert_holds(*pair, tolerance, f"{at}[{place}]")
    elif isinstance(earlier, float) and tolerance:
        assert now == pytest.approx(earlier, rel=tolerance), at
    else:
        assert now == earlier, f"{at}: {now!r} was {earlier!r}"


def without(document, *keys):
    return {key: value for key, value in document.items() if key not in keys}


def without_bands(value):
    """An unsigned sTILs result of models whose error is unknown no longer has any band."""
    if isinstance(value, list):
        return [without_bands(each) for each in value]
    if isinstance(value, dict):
        return {key: None if key == "band" else without_bands(each) for key, each in value.items()}
    return value
