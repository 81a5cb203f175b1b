"""Summaries and tables claim no more than the result holds: censoring, missing values and directions."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jaxbandits as jb
from jaxbandits.cli import output

STOPPING_TIMES = {
    "fast": [10, 20, 30, 40, 50],
    "slow": [30, 50, 45, 80, 100],
    "censored": [20, 60, 70, np.inf, np.inf],
    "never": [np.inf] * 5,
}


def make_stopping_result(*labels, rule="GLR"):
    """A result with horizon 100, in which a stopping time of inf is a run that did not stop."""
    times = np.array([STOPPING_TIMES[label] for label in labels])[:, None]
    dimensions = "policy", "instance", "run"
    return xr.Dataset(
        {"stopping_time": (dimensions, np.minimum(times, 100).astype(int)), "stopped": (dimensions, times <= 100)},
        {"policy": np.array(labels, object), "instance": [0], "time": [100]},
        {"horizon": 100, "specification": json.dumps({"stop": {"type": rule}})},
    )


def parse_table(text):
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines()]


def test_a_censored_mean_is_a_lower_bound_with_the_share_stopped():
    result = make_stopping_result(*STOPPING_TIMES)
    _, _, fast, slow, censored, never = parse_table(jb.table(result))
    assert fast == ["fast", "30.0 ± 7.1", "30.0", "100%", "reference"]
    assert slow[1:4] == ["61 ± 13", "50", "100%"]
    assert censored == ["censored", "≥ 70 ± 15", "70", "60%", "≥ 40 [17, ∞]"]
    assert never[1:4] == ["≥ 100.0 ± 0.0", "not reached", "0%"]
    assert r"$\geq$ 70 $\pm$ 15" in jb.table(result, "latex")
    row = pd.read_csv(io.StringIO(jb.table(result, "csv")), index_col="policy").loc["censored"]
    assert row[["stopped", "mean_type", "difference_type"]].tolist() == [0.6, "lower bound", "lower bound"]
    assert np.isnan(row["q95"])
    assert row["low"] == pytest.approx(stats.ttest_1samp([10, 40, 40, 60, 50], 0).confidence_interval().low)


def test_a_censored_reference_gives_upper_bounds_or_nothing():
    rows = jb.summary(make_stopping_result(*STOPPING_TIMES), reference="censored")
    assert rows["difference_type"].tolist() == ["upper bound", "upper bound", "estimate", "unknown"]
    np.testing.assert_array_equal(rows["difference"], [-40, -9, 0, np.nan])
    assert rows.loc["fast", "low"] == rows.loc["never", "low"] == -rows.loc["never", "high"] == -np.inf


@pytest.mark.parametrize(
    ("labels", "rule", "better", "expected"),
    [
        (("slow", "censored"), "GLR", None, "slow"),
        (("censored", "never"), "GLR", None, None),
        (("fast", "slow"), "Bankruptcy", None, None),
        (("fast", "censored"), "Bankruptcy", "higher", "censored"),
        (("censored", "never"), "Bankruptcy", "higher", None),
    ],
)
def test_the_default_reference_is_known_to_be_the_best(labels, rule, better, expected):
    references = jb.summary(make_stopping_result(*labels, rule=rule), better=better)["reference"]
    assert references.dropna().tolist() == ([expected] * 2 if expected else [])


def test_plots_mark_censored_stopping_times():
    result = make_stopping_result("slow", "censored", "never")
    result = result.assign_coords(a=("policy", [1.0, 2, 3]), b=("policy", [1.0] * 3), kind=("policy", ["Mine"] * 3))
    labels = [label.get_text() for label in jb.plot.distribution(result).get_yticklabels()]
    assert labels == ["slow", "censored (60% stopped)", "never (0% stopped)"]
    assert [tuple(arrow.xy) for arrow in jb.plot.against(result, "a").texts] == [(2, 70), (3, 100)]
    ax = jb.plot.heatmap(result, "a", "b")
    assert ax.lines[0].get_xydata().tolist() == [[0, 0]]
    assert ax.collections[1].get_offsets().tolist() == [[1, 0], [2, 0]]
    assert not jb.plot.heatmap(result.drop_sel(policy="slow"), "a", "b").lines


def get_rare_value(run):
    return jnp.where(run.statistics.mean[0] > 0.6, run.statistics.mean[1], jnp.nan)


def reward(run):
    """A user's record that has the name of a built-in one."""
    return run.statistics.pulls[1]


def simulate(keep):
    records = {"clicks": "reward", "reward": reward, "rare": get_rare_value}
    policies = {"greedy": jb.UCB1(0.5), "wasteful": jb.UCB1(100)}
    return jb.simulate(
        jb.Bernoulli([0.5, 0.2]), policies, horizon=200, runs=60, times=[20, 200], record=records, keep=keep
    )


@pytest.fixture(scope="module")
def result():
    return simulate("runs")


def test_statistics_count_the_missing_values(result):
    statistics = simulate("statistics")
    values = result.rare.sel(policy="greedy", instance=0, time=20).dropna("run")
    assert 2 < len(values) < 30
    for kept in (result, statistics):
        row = jb.summary(kept, kind="rare", time=20).loc["greedy"]
        assert row[["stderr", "missing"]].tolist() == pytest.approx([stats.sem(values), 60 - len(values)])
        assert parse_table(jb.table(kept, kind="rare", time=20))[2][-1] == str(60 - len(values))
        ax = jb.plot.regret(kept.sel(time=[20]), kind="rare")
        band_top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
        assert band_top == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval().high)


def test_final_plots_leave_out_missing_values(result):
    early = result.sel(time=[20])
    values = early.rare.sel(policy="greedy", instance=0, time=20).dropna("run")
    ax = jb.plot.distribution(early, kind="rare")
    assert ax.get_yticklabels()[0].get_text() == f"greedy ({len(values)} of 60 runs)"
    assert next(line for line in ax.lines if line.get_marker() == "D").get_xdata() == pytest.approx(
        [values.values.mean()]
    )
    bar = jb.plot.against(early, "scale", kind="rare").collections[0].get_segments()[0]
    np.testing.assert_allclose(bar[:, 1], np.maximum(stats.ttest_1samp(values, 0).confidence_interval(), 0), rtol=1e-6)


def test_a_direction_follows_from_the_function_and_not_from_its_name(result):
    assert set(jb.summary(result, kind="clicks")["reference"]) == {"greedy"}
    assert jb.summary(result, kind="reward")[["reference", "difference", "low", "high"]].isna().all(axis=None)
    assert "difference" not in jb.table(result, kind="reward")
    for better, expected in [("lower", "greedy"), ("higher", "wasteful")]:
        assert set(jb.summary(result, kind="reward", better=better)["reference"]) == {expected}
    with pytest.raises(ValueError, match="better is 'more'"):
        jb.table(result, better="more")


def test_a_heat_map_stars_the_best_cell_if_that_is_known(result):
    grid = result.assign_coords(b=("policy", [1.0, 1.0]))
    for options, expected in [({"kind": "clicks"}, [0]), ({"kind": "reward"}, []), ({"better": "higher"}, [1])]:
        ax = jb.plot.heatmap(grid, "scale", "b", plt.subplots()[1], **options)
        assert [line.get_xdata()[0] for line in ax.lines] == expected


def test_a_commands_files_show_censoring_and_pooling(result):
    stopping = make_stopping_result("fast", "censored").isel(run=np.arange(60) % 5).drop_vars(["policy", "time"])
    specification = json.dumps(json.loads(result.specification) | {"stop": {"type": "GLR"}})
    drawn = result.assign(stopping.data_vars).assign_attrs(specification=specification).isel(instance=[0, 0])
    plan = SimpleNamespace(environment=SimpleNamespace(regret_kinds=["regret"]))
    case = SimpleNamespace(name="case", from_prior=True, job=SimpleNamespace(plan=plan))
    output.tables([(case, drawn.assign_coords(instance=[0, 1]))], Path("summary"))
    row = pd.read_csv("summary-stopping_time.csv").iloc[1]
    assert row[["instance", "stopped", "mean_type"]].tolist() == ["mean of 2", 0.6, "lower bound"]
    assert "≥ 70" in Path("summary-stopping_time.md").read_text("utf-8")
    assert set(pd.read_csv("summary-clicks.csv")["reference"]) == {"greedy"}
    assert pd.read_csv("summary-reward.csv")["reference"].isna().all()
    assert "regret over 2 instances" in jb.table(drawn, pool=True)


@pytest.mark.exhaustive
def test_statistics_keep_the_deviation_of_a_record_with_a_large_mean(float64, monkeypatch):
    monkeypatch.setattr("jaxbandits.execution.tiles.best_width", lambda *args: 8)
    options = {"horizon": 50, "runs": 21, "times": [50], "record": {"far": lambda run: 1e11 + run.statistics.total[0]}}
    runs, statistics = (
        jb.simulate(jb.Bernoulli([0.5, 0.2]), jb.Uniform(), keep=keep, **options) for keep in ("runs", "statistics")
    )
    np.testing.assert_allclose(statistics.far_std, (runs.far - 1e11).std("run", ddof=1), rtol=1e-4)
