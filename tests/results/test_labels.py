"""A policy's label shows whatever varies in its sweep."""

import pytest

import jaxbandits as jb
from jaxbandits.execution.labels import format_distinctly, labelled


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ([jb.ExploreThenCommit(n) for n in (25, 50, 100)], [f"ExploreThenCommit(pulls={n})" for n in (25, 50, 100)]),
        ([jb.UCB1(), jb.UCB1(), jb.KLCUCB()], ["UCB1", "UCB1 #2", "KLCUCB"]),
        ([jb.UCB1(), jb.Delayed(jb.UCB1(1), 5)], ["UCB1", "Delayed(UCB1(scale=1), rounds=5)"]),
        ([jb.Delayed(jb.UCB1(x), 5) for x in (1, 2)], [f"Delayed(UCB1(scale={x}), rounds=5)" for x in (1, 2)]),
        ([jb.UCB1(x) for x in (0.9999999, 1)], ["UCB1(scale=0.9999999)", "UCB1(scale=1)"]),
    ],
)
def test_labels_show_the_fields_that_vary(policies, expected):
    assert list(labelled(policies)) == expected


def test_numbers_get_as_many_digits_as_tell_them_apart():
    assert format_distinctly([0.012345, 1234.5], 3) == ["0.0123", "1230"]
    assert format_distinctly([0.9999, 0.99999], 3) == ["0.9999", "1"]
