"""Plots of several instances, of allowed sets, of changing means and of large grids."""

import itertools
import json

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxbandits as jb
from jaxbandits.actions import Actions
from jaxbandits.execution.best_sets import classify_arms

TIMES = np.array([1, 10, 100, 1000])
SETS = [[0, 2], [1, 3]]


def make_result(rates, environment=None, policy_count=1):
    """A result with 20 runs, in which the 0/1 record `hit` has the mean `rates[instance]`."""
    shape = policy_count, len(rates), 20, len(TIMES)
    hits = np.broadcast_to(np.arange(20)[:, None] < 20 * np.reshape(rates, (-1, 1, 1)), shape)
    pulls = np.stack([np.outer(rates, TIMES), np.outer(1 - np.array(rates), TIMES)], -1)
    return xr.Dataset(
        {
            "regret": (("policy", "instance", "run", "time"), hits * TIMES.astype(float)),
            "hit": (("policy", "instance", "run", "time"), hits),
            "pulls": (("policy", "instance", "time", "arm"), np.broadcast_to(pulls, (policy_count, *pulls.shape))),
        },
        {
            "policy": [f"p{index}" for index in range(policy_count)],
            "instance": np.arange(len(rates)),
            "time": TIMES,
            "arm": [0, 1],
            "means": (("instance", "arm"), [[0.6, 0.4]] * len(rates)),
        },
        {
            "horizon": 1000,
            "choose": 1,
            "pull": 1,
            "specification": json.dumps({"environment": environment or {"type": "Bernoulli"}}),
        },
    )


def get_legend_title(ax):
    return ax.get_legend().get_title().get_text()


PLOTS = {
    "regret": (jb.plot.regret, 1000),
    "draws": (lambda result, **options: jb.plot.draws(result, 0, **options), 1000),
    "optimal_share": (jb.plot.optimal_share, 1),
    "against": (lambda result, **options: jb.plot.against(result, "horizon", **options), 1000),
}


@pytest.mark.parametrize("name", PLOTS)
def test_a_few_instances_get_a_line_each_and_many_are_announced_as_a_mean(name):
    draw, scale = PLOTS[name]
    ax = draw(make_result([0.05, 0.75]))
    ends = {line.get_label(): line.get_ydata()[-1] / scale for line in ax.lines if len(line.get_ydata())}
    assert ends == pytest.approx({"p0, instance 0": 0.05, "p0, instance 1": 0.75})
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["p0", "instance 0", "instance 1"]
    for repeats, options in [(1, {"pool": True}), (4, {})]:
        ax = draw(make_result([0.05, 0.75] * repeats), **options)
        assert [line.get_ydata()[-1] / scale for line in ax.lines] == pytest.approx([0.4])
        assert f"mean over {2 * repeats} instances" in get_legend_title(ax)


def test_a_band_over_instances_stays_in_the_records_range():
    def get_band(rates):
        ax = jb.plot.regret(make_result(rates), kind="hit", pool=True)
        assert "each instance as one sample" in get_legend_title(ax)
        heights = ax.collections[0].get_paths()[0].vertices[:, 1]
        return heights.min(), heights.max()

    assert get_band([0.05, 0.75]) == (0, 1)
    rates = [0.25, 0.5, 0.75] * 4
    assert get_band(rates) == pytest.approx(tuple(stats.ttest_1samp(rates, 0).confidence_interval()))


def test_a_few_instances_get_a_box_each():
    labels = jb.plot.distribution(make_result([0.05, 0.75])).get_yticklabels()
    assert [label.get_text() for label in labels] == ["p0, instance 0", "p0, instance 1"]
    assert "the runs of 8 instances" in jb.plot.distribution(make_result([0.5] * 8)).get_xlabel()


def test_a_stopped_run_misses_no_more_pulls():
    result = make_result([0.5])
    result["stopping_time"] = ("policy", "instance", "run"), np.full((1, 1, 20), 100)
    result["pulls"] = result.pulls.clip(max=50)
    np.testing.assert_allclose(jb.plot.draws(result, 0, missed=True).lines[0].get_ydata(), [0.5, 5, 50, 50])


def test_changing_means_get_a_linear_axis_with_their_changes():
    piecewise = {"type": "Piecewise", "changes": [500, 750]}
    for environment in (piecewise, {"type": "Sleeping", "environment": piecewise}):
        ax = jb.plot.regret(make_result([0.5], environment))
        assert ax.get_xscale() == "linear"
        assert [segment[0, 0] for segment in ax.collections[-1].get_segments()] == [500, 750]
    assert jb.plot.regret(make_result([0.5])).get_xscale() == "log"


def test_a_large_heat_map_has_distinct_tick_labels_that_do_not_overlap():
    a, b = np.meshgrid(np.geomspace(1e-3, 3, 50), 1 - np.geomspace(1e-6, 0.1, 40))
    result = make_result([0.5], policy_count=2000).assign_coords(a=("policy", a.ravel()), b=("policy", b.ravel()))
    ax = jb.plot.heatmap(result, "a", "b")
    ax.figure.draw_without_rendering()
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 10
    # Parallel labels are apart if the distance between their baselines exceeds the font's size.
    labels, tick_distance = ax.get_xticklabels(), ax.get_window_extent().width / 10 * 72 / ax.figure.dpi
    assert all(tick_distance * np.sin(np.radians(label.get_rotation())) > label.get_fontsize() for label in labels)


@pytest.mark.exhaustive
def test_an_oracles_pulls_are_optimal_among_the_allowed_sets():
    arms = jb.Bernoulli([[0.9, 0.8, 0.5, 0.1], [0.9, 0.8, 0.1, 0.5]])
    result = jb.simulate(arms, jb.Oracle(), horizon=50, runs=2, choose=2, actions=SETS)
    jb.save(result, "result.nc")
    for line in jb.plot.optimal_share(jb.load("result.nc")).lines[:2]:
        np.testing.assert_array_equal(line.get_ydata(), np.ones(50))
    with pytest.raises(ValueError, match="no actions="):
        jb.plot.against(result, "gap")
    with pytest.raises(ValueError, match="simulate again"):
        jb.plot.optimal_share(result.drop_vars("in_any_best_set"))


@pytest.mark.parametrize("allowed", [list(itertools.combinations(range(4), 2)), lambda x: jnp.argsort(-x)[:2]])
def test_allowing_every_set_gives_the_arms_above_and_at_the_margin(allowed):
    arms = jb.Bernoulli([[0.9, 0.5, 0.5, 0.1], [0.1, 0.2, 0.3, 0.4]])
    in_any, in_every = classify_arms(arms, Actions.of(allowed, 4, None, 2))
    np.testing.assert_array_equal(in_any, [[1, 1, 1, 0], [0, 0, 1, 1]])
    np.testing.assert_array_equal(in_every, [[1, 0, 0, 0], [0, 0, 1, 1]])


def test_a_cascades_best_set_has_the_greatest_chance_of_a_click():
    means, actions = [0.9, 0.55, 0.1, 0.55], Actions.of(SETS, 4, None, 2)
    assert classify_arms(jb.Bernoulli(means), actions)[0].tolist() == [[False, True, False, True]]
    assert classify_arms(jb.Cascade(means), actions)[0].tolist() == [[True, False, True, False]]


@pytest.mark.exhaustive
def test_optimal_share_is_refused_if_tied_best_sets_hide_a_worse_one():
    result = jb.simulate(
        jb.Bernoulli([0.9, 0.1, 0.5, 0.5]), jb.Uniform(), horizon=9, choose=2, actions=[[0, 1], [2, 3], [1, 2]]
    )
    with pytest.raises(ValueError, match=r"worse set \[1, 2\]"):
        jb.plot.optimal_share(result)
