from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandits as jb
from jaxbandits.cli.main import app

MEANS = [[0.5, 0.4, 0.3], [0.1, 0.2, 0.3]]


def simulate(keep, times=(100, 200)):
    return jb.simulate(jb.Bernoulli(MEANS), [jb.UCB1(0.5), jb.UCB1(2)], horizon=200, runs=7, times=times, keep=keep)


@pytest.mark.parametrize("pool", [False, True])
def test_statistics_give_the_round_that_is_selected(pool):
    statistics, expected = simulate("statistics"), jb.summary(simulate("runs"), time=100, pool=pool)
    known = ["mean", "stderr", "difference", *(["low", "high"] if pool else [])]
    for rows in (
        jb.summary(statistics.sel(time=100), pool=pool),
        jb.summary(statistics.sel(time=slice(150)), pool=pool),
        jb.summary(statistics, time=100, pool=pool),
    ):
        assert rows.attrs["round"] == 100
        np.testing.assert_allclose(rows[known], expected[known], atol=1e-4)
        assert rows["q50"].isna().all()
    text = jb.table(statistics.sel(time=100), pool=pool)
    assert "at 100" in text
    assert "nan" not in text


def test_statistics_reach_the_horizon_whatever_the_times():
    rows = jb.summary(simulate("statistics", times=[100]))
    assert rows.attrs["round"] == 200
    pd.testing.assert_frame_equal(rows, jb.summary(simulate("runs")))


def test_a_round_other_than_the_selected_one_is_refused():
    with pytest.raises(ValueError, match="time is 200"):
        jb.summary(simulate("runs").sel(time=100), time=200)


@pytest.mark.parametrize(("keep", "rounds"), [("runs", [100, 100]), ("statistics", [100, 200])])
def test_every_row_of_an_experiments_table_names_its_round(keep, rounds):
    Path("x.toml").write_text(
        f'horizon = [100, 200]\ntimes = [10, 100]\nruns = 7\nkeep = "{keep}"\n'
        f'[[environments]]\nmeans = {MEANS[0]}\n[[policies]]\ntype = "UCB1"\n'
    )
    assert "round" in CliRunner().invoke(app, ["run", "x.toml"], catch_exceptions=False).stdout
    assert pd.read_csv("results/x-summary.csv")["round"].tolist() == rounds
