import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandits as jb
from jaxbandits.cli.main import app
from jaxbandits.execution import runner
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.experiments.scenarios import _SCENARIOS

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = """
horizon = 300
runs = 7
choose = 2

[[environments]]
name = "../two"
means = [[0.5, 0.4, 0.3], [0.1, 0.2, 0.3]]

[[policies]]
type = "UCB1"
scale = [0.5, 1, 2]
"""


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def write(text=SMALL):
    Path("small.toml").write_text(text)
    return Path("small.toml")


def expected(**options):
    arms = jb.Bernoulli([[0.5, 0.4, 0.3], [0.1, 0.2, 0.3]])
    return jb.simulate(arms, [jb.UCB1(x) for x in (0.5, 1, 2)], **{"horizon": 300, "runs": 7, "choose": 2} | options)


@pytest.mark.slow
def test_run_gives_simulates_result_and_does_not_repeat_or_replace_it(monkeypatch):
    assert "UCB1(scale=0.5)" in command("run", write(), "--out", "out")
    assert jb.load("out/_two.nc").identical(expected())
    assert len(pd.read_csv("out/small-summary.csv")) == 6
    assert not Path("out/_two.checkpoint").exists()
    with monkeypatch.context() as patch:
        patch.setattr(runner, "_TilePlay", None)
        command("run", "small.toml", "--out", "out")
    with pytest.raises(FileExistsError, match="differs in: runs"):
        command("run", write(SMALL.replace("runs = 7", "runs = 8")), "--out", "out")
    command("run", "small.toml", "--out", "out", "--overwrite")
    for chart in (
        ["regret", "--bound"],
        ["against", "--x", "scale"],
        ["draws", "--policy", "UCB1(scale=2)", "--instance", 1],
    ):
        command("plot", "out/_two.nc", "--chart", *chart)
        assert Path(f"out/_two-{chart[0]}.png").stat().st_size > 5000


def test_a_dry_run_writes_nothing():
    printed = command("run", write(SMALL.replace("300", "500_000").replace("= 7", "= 10_000")), "--dry-run")
    assert "3 policies x 2 instances x 10,000 runs x 500,000 rounds = 3e+10 rounds" in printed
    assert "Estimated time: " in printed
    assert "time: 0:00:00" not in printed
    assert [path.name for path in Path().iterdir()] == ["small.toml"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("horizon", "horizn", "top level: unknown key 'horizn'; did you mean 'horizon'"),
        ("scale", "Scale", r"policies\[1\]: unknown key 'Scale'; did you mean 'scale'"),
        ("UCB1", "klucb", r"policies\[1\]: unknown type 'klucb'; did you mean 'KLCUCB'"),
        ("means", "mean", r"environments\[1\]: unknown key 'mean'; did you mean 'means'"),
        ("name =", "chose = 1\nname =", "did you mean 'choose'"),
        ("0.4", "40", r"environments\[1\]: means\[0, 1\] is 40"),
        ("[0.5, 1, 2]", "-1", r"policies\[1\]: UCB1's scale is -1"),
        (
            "[0.5, 1, 2]",
            "{ from = 0, to = 1, cont = 3 }",
            r"policies\[1\].scale: unknown key 'cont'; did you mean 'count'",
        ),
        ("runs = 7", 'runs = "many"', "runs: Input should be a valid integer.*'many'"),
        ("runs = 7", "runs = ", "line 3"),
        ("choose = 2", "choose = 4", r"environments\[1\]: choose is 4"),
        ('"UCB1"', '"missing.py:Mine"', "missing.py"),
    ],
)
def test_a_mistake_is_reported_with_its_place(old, new, message):
    with pytest.raises(ValueError, match=f"small.toml: .*{message}"):
        read_experiment(write(SMALL.replace(old, new)))


def test_the_examples_and_scenarios_are_valid():
    sweep = read_experiment(EXAMPLES / "sweep.toml").cases
    assert [case.name for case in sweep] == ["gaps-arms-5", "gaps-arms-20"]
    assert len(sweep[0].job.policies) == 31
    np.testing.assert_allclose(sweep[0].job.plan.environment.means[0], [0.5, 0.5, 0.48, 0.48, 0.48])
    (prior,) = read_experiment(EXAMPLES / "prior.toml").cases
    assert prior.job.plan.environment.means.mean() == pytest.approx(1 / 21, rel=0.02)
    assert list(prior.job.policies)[-1] == "KL-UCB+, 500 rounds late"
    entries = "".join(f'[[environments]]\nscenario = "{name}"\n' for name in _SCENARIOS)
    assert len(read_experiment(write(entries + '[[policies]]\ntype = "Uniform"')).cases) == len(_SCENARIOS)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_users_policy_and_table_run_and_tune():
    command("run", EXAMPLES / "own.toml", "--quick")
    assert jb.load("results/banners.nc").arm.values[0] == "sunrise"
    assert "Tuning helped" in command("tune", EXAMPLES / "own.toml", "--quick")
    assert json.loads(Path("results/banners-tuning-1.json").read_text())["found"]["a"] < 0.5
    assert Path("results/banners-tuning-1.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paper", "figure", "label"),
    [
        ("multiple-play", "figure-3", "ESCB 4m"),
        ("minimax", "table-1", "INF"),
        ("asymptotics", "asymptotics", "KL-CUCB 3"),
    ],
)
@pytest.mark.exhaustive
def test_reproduce(paper, figure, label):
    assert label in command("reproduce", paper, "--quick")
    assert Path(f"results/{paper}-quick/{figure}.pdf").stat().st_size > 5000


def start(*arguments, before="", **environment):
    code = f"{before}\nfrom jaxbandits.cli.main import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=200)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_killed_job_resumes_to_the_same_result():
    write(SMALL.replace("300", "900_000"))
    hasty = "from jaxbandits.execution import checkpoint; checkpoint.SECONDS_BETWEEN_SAVES = 0"
    process = start("run", "small.toml", before=hasty)
    while not list(Path().glob("results/*/tile-*.npz")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(BlockingIOError, match="Another process"):
            command("run", "small.toml")
    finally:
        process.kill()
        process.communicate()
    assert not Path("results/_two.nc").exists()
    command("run", "small.toml")
    assert jb.load("results/_two.nc").identical(expected(horizon=900_000))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_three_devices_give_one_devices_result_without_a_collective():
    watch = """
import atexit, os, re
from jaxbandits.execution import programs
def check():
    texts = [kept.result().as_text() for key, kept in programs._kept.items() if key[0] == "advance"]
    if not texts or any("num_partitions=3" not in text or re.search("all-|collective", text) for text in texts):
        os._exit(3)
atexit.register(check)
"""
    more = '[[policies]]\ntype = "Thompson"\n'
    finish(start("run", write(SMALL + more), before=watch, JAX_NUM_CPU_DEVICES="3"))
    command("run", "small.toml", "--out", "one")
    assert jb.load("results/_two.nc").identical(jb.load("one/_two.nc"))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_processes_give_one_process_result():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    joining = "run", write(SMALL.replace("= 7", "= 451")), "--coordinator", address, "--processes", 2, "--process"
    finish(*(start(*joining, number, GLOO_SOCKET_IFNAME="lo", JAX_NUM_CPU_DEVICES="2") for number in (0, 1)))
    assert jb.load("results/_two.nc").identical(expected(runs=451))


def test_an_error_is_one_line():
    process = start("run", write(SMALL.replace("horizon", "horizn")))
    assert (
        process.communicate()[1].strip()
        == "Error: small.toml: top level: unknown key 'horizn'; did you mean 'horizon'?"
    )
    assert process.returncode == 1
