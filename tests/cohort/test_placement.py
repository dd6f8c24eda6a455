import pytest

from slidemeter.cohort.placement import shares


@pytest.mark.parametrize(
    ("resources", "on_gpus", "threads", "expected"),
    [
        ({"CPU": 2.0}, False, None, [(2, 0)]),
        ({"CPU": 14.0, "GPU": 1.0}, False, None, [(5, 0), (5, 0), (4, 0)]),
        ({"CPU": 5.0}, False, 2, [(2, 0), (2, 0)]),
        ({"CPU": 2.0}, False, 8, [(2, 0)]),
        ({"CPU": 32.0, "GPU": 2.0}, True, None, [(16, 1), (16, 1)]),
        ({"CPU": 32.0}, True, None, []),
        ({"GPU": 1.0}, True, None, []),
        ({}, False, None, []),
    ],
)
def test_a_node_is_divided_among_workers(resources, on_gpus, threads, expected):
    assert shares(resources, on_gpus, threads) == expected
