"""Tables and progress stay short enough to read."""

import io
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits.cli import output
from jaxbandits.execution import progress


@pytest.fixture(scope="module")
def result():
    means = np.random.default_rng(0).random((500, 3))
    policies = {"low": jb.UCB1(0.5), "high": jb.UCB1(2)}
    return jb.simulate(jb.Bernoulli(means), policies, horizon=50, runs=2, times=[50], record="reward")


def write_tables(result, **options):
    plan = SimpleNamespace(environment=SimpleNamespace(regret_kinds=["regret"]))
    case = SimpleNamespace(name="case", from_prior=False, job=SimpleNamespace(plan=plan))
    output.tables([(case, result)], Path("summary"), **options)


def cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


def test_a_table_of_many_instances_averages_them_and_says_so(result):
    head, _, low, _ = jb.table(result).splitlines()
    assert "regret over 500 instances at 50" in head
    assert float(cells(low)[1].split()[0]) == pytest.approx(result.regret.values[0].mean(), abs=0.005)
    assert len(jb.table(result, "csv").splitlines()) == 1 + 1000
    assert len(jb.table(result, pool=False).splitlines()) == 2 + 1000
    assert len(jb.table(result.isel(instance=range(20))).splitlines()) == 2 + 40


def test_equal_runs_get_few_digits(result):
    equal = result.isel(instance=0, run=[0] * 30)
    equal["regret"] = equal.regret.astype(float) * 0 + 0.1 / 3
    assert cells(jb.table(equal).splitlines()[2])[1] == "0.03333 ± 0.00000"


def test_a_command_prints_the_means_and_keeps_every_row_in_csv(result, capsys):
    write_tables(result)
    printed = capsys.readouterr().out
    assert "summary.csv has all 1,000 rows" in printed
    assert len(printed.splitlines()) < 15
    assert cells(Path("summary.md").read_text("utf-8").splitlines()[2])[:4] == ["case", "50", "mean of 500", "low"]
    rows = pd.read_csv("summary.csv").pivot(index="policy", columns="instance", values="mean")
    np.testing.assert_allclose(rows.loc[["low", "high"]], result.regret.mean("run")[..., 0], atol=1e-5)


def test_a_long_sweep_prints_each_instances_best_policies(result, capsys):
    sweep = result.isel(policy=[0] * 50, instance=[0, 1]).assign_coords(policy=[f"p{n}" for n in range(50)])
    offsets = np.arange(50)[:, None, None, None]
    write_tables(sweep.assign(regret=sweep.regret + offsets, reward=sweep.reward + offsets))
    lines = [cells(line) for line in capsys.readouterr().out.splitlines() if line.startswith("| case")]
    shown = [(line[2], line[3]) for line in lines if line[2] != "instance"]
    least_regret = [(instance, f"p{n}") for instance in "01" for n in range(30)]
    most_reward = [(instance, f"p{n}") for instance in "01" for n in range(20, 50)]
    assert shown == least_regret + most_reward


def test_a_worst_case_is_headed_as_one(result):
    final = result[["regret"]].assign(final_regret=result.regret.isel(time=0))
    write_tables(final.assign(regret_mean=result.regret.mean("run")), worst_only=True)
    assert "worst-case regret" in Path("summary.md").read_text("utf-8")
    np.testing.assert_allclose(pd.read_csv("summary.csv")["mean"], final.final_regret.mean("run").max("instance"))


def test_a_log_gets_a_few_whole_lines(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: second)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress.progress_bar(1000, "sweep", shown=True) as report:
        for second in range(1000):  # noqa: B007
            report(1)
    lines = capsys.readouterr().err.split("\n")
    assert lines[-2:] == ["sweep: 64% done after 10:40, about 05:58 left", ""]
    assert len(lines) == 8


@pytest.mark.parametrize("screen", ["terminal", "notebook"])
def test_a_screen_gets_a_bar(screen, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: screen == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    if screen == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    bar = progress._meter(10, "sweep")
    bar.refresh()
    bar.close()
    assert stream.getvalue().startswith("\rsweep:   0%|")
