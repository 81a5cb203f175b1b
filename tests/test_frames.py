import pandas as pd
import pytest

import jaxbandits as jb

RATES = pd.Series({"red": 0.5, "blue": 0.25, "green": 0.125})
NAMES = ("red", "blue", "green")


@pytest.mark.parametrize("means", [RATES, RATES.to_frame("mean"), RATES.astype("Float64")])
def test_a_series_or_one_column_has_a_row_for_each_arm(means):
    for arms in (jb.Bernoulli(means), jb.Gaussian(means), jb.Exponential(means)):
        assert (arms.names, arms.instances, arms.means.tolist()) == (NAMES, None, RATES.tolist())
    assert jb.CappedExponential(means, 10).names == NAMES


def test_labels_are_optional_and_may_repeat():
    assert jb.Bernoulli(RATES.reset_index(drop=True)).names is None
    assert jb.Bernoulli(RATES, names="abc").names == ("a", "b", "c")
    assert jb.Bernoulli(RATES.set_axis(["a", "a", None])).names == ("a", "a #2", "arm 2")


def test_a_wider_frame_has_a_column_for_each_arm():
    frame = pd.DataFrame([RATES, RATES / 2])
    assert (jb.Bernoulli(frame).names, jb.Bernoulli(frame).instances) == (NAMES, 2)
    assert (jb.RewardTable(frame).names, jb.RewardTable(frame).table.tolist()) == (NAMES, frame.values.tolist())
    with pytest.raises(ValueError, match=r"'userId'.*names="):
        jb.RewardTable(frame.assign(userId=[70, 31]))
    with pytest.raises(TypeError, match="read_arms"):
        jb.Bernoulli(RATES.rename_axis("ad").reset_index(name="rate"))


def test_numbers_are_matched_by_their_labels():
    assert jb.Gaussian(RATES, sigma=4 * RATES[::-1]).family.sigma.tolist() == [2, 1, 0.5]
    with pytest.raises(ValueError, match="sigma has the labels"):
        jb.Gaussian(RATES, sigma=RATES.rename({"red": "pink"}))
    books = jb.FiniteSupport([1, 5], pd.DataFrame({5: [1, 0.25], 1: [0, 0.75]}, ["Dune", "Emma"]))
    assert (books.names, books.means.tolist()) == (("Dune", "Emma"), [5, 2])


def test_a_missing_mean_is_named():
    with pytest.raises(ValueError, match=r"means\[1\] is nan"):
        jb.Bernoulli(pd.Series([0.5, None], dtype="Float64"))
