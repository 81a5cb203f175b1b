"""Saved results and checkpoints."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.execution import checkpoint, dataset, pieces, runner
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.experiments.running import run_experiment
from jaxbandits.files import exclusive
from jaxbandits.results import storage

DATA = Path(__file__).parents[1] / "data"
ARMS = jb.Bernoulli([0.5, 0.4, 0.1], names=["é", "=b", "$c$"])
EXPERIMENT = """
horizon = 200
runs = 4
environments = [{ name = "arms", means = [0.5, 0.4, 0.1] }]
policies = [{ type = "UCB1" }]
"""


def small(**options):
    return jb.simulate(ARMS, {"a/b": jb.UCB1(), "naïve": jb.UCB1(0.5)}, **{"horizon": 200, "runs": 4} | options)


def test_a_result_round_trips_and_opens_in_plain_xarray():
    result = small()
    jb.save(result, "deep/result.nc")
    assert jb.load("deep/result.nc").identical(result)
    with xr.open_dataset("deep/result.nc") as plain:
        assert json.loads(plain.specification)["policies"]["naïve"] == {"type": "UCB1", "scale": 0.5}
        assert "jax " in plain.computed_on


def simulate_with_records(keep):
    """tests/data/h5netcdf-*.nc hold these results, as release 0.3.0 saved them."""
    records = {
        "reward": "reward",
        "estimates": "estimates",
        "größe": lambda run: run.t > 5,
        "e\u0301": lambda run: run.t,
    }
    return small(horizon=20, times=[5, 20], record=records, stop=jb.GLR(0.05), keep=keep, seed=2**32 - 1)


@pytest.mark.slow
@pytest.mark.parametrize("keep", ["runs", "statistics"])
def test_names_order_and_types_survive_in_new_and_h5netcdf_files(keep):
    expected = simulate_with_records(keep)
    jb.save(expected, "résultat 日本.nc")
    assert jb.load("résultat 日本.nc").identical(expected)
    without_counts = expected.drop_vars([name for name in expected if name.endswith("_count")])
    for path, stored in [("résultat 日本.nc", expected), (DATA / f"h5netcdf-{keep}.nc", without_counts)]:
        loaded = jb.load(path)
        assert list(loaded.dtypes.items()) == list(stored.dtypes.items())
        assert loaded.seed == 2**32 - 1
        xr.testing.assert_allclose(loaded, stored)


def test_a_result_without_counts_has_standard_errors_only_where_no_value_can_be_missing():
    statistics, runs = (jb.load(DATA / f"h5netcdf-{keep}.nc") for keep in ("statistics", "runs"))
    for kind in ("regret", "reward", "größe"):
        actual, expected = (jb.summary(result, kind=kind, time=5) for result in (statistics, runs))
        np.testing.assert_allclose(actual["stderr"], expected["stderr"], atol=1e-6)
        assert actual["reference"].notna().all() == (kind != "größe")
    assert jb.summary(statistics, kind="estimates", time=5)[["stderr", "missing"]].isna().all(axis=None)
    assert jb.summary(statistics, kind="estimates").equals(jb.summary(runs, kind="estimates"))


@pytest.mark.exhaustive
def test_a_case_saved_without_counts_is_finished():
    Path("sweep.toml").write_text('keep = "statistics"\nrecord = ["reward"]' + EXPERIMENT)
    experiment = read_experiment(Path("sweep.toml"))
    ((_, result),) = run_experiment(experiment, Path("results"))
    jb.save(result.drop_vars("reward_count"), "results/arms.nc", overwrite=True)
    ((_, reloaded),) = run_experiment(experiment, Path("results"))
    assert reloaded.identical(result.drop_vars("reward_count"))


@pytest.mark.exhaustive
def test_a_case_saved_under_other_labels_is_finished():
    sweep = EXPERIMENT.replace('type = "UCB1"', 'type = "UCB1", scale = [1, 2]')
    Path("old.toml").write_text(sweep.replace("scale =", 'label = "old {scale}", scale ='))
    Path("new.toml").write_text(sweep)
    for name in ("old", "new"):
        ((_, result),) = run_experiment(read_experiment(Path(f"{name}.toml")), Path("results"))
    assert result.policy.values.tolist() == ["UCB1(scale=1)", "UCB1(scale=2)"]
    assert jb.load("results/arms.nc").policy.values.tolist() == ["old 1", "old 2"]


@pytest.mark.parametrize("selection", [{"policy": 1, "arm": 0}, {"policy": [1]}, {"run": []}], ids=str)
def test_a_selection_round_trips(selection):
    expected = small().isel(selection)
    jb.save(expected, "result.nc")
    assert jb.load("result.nc").identical(expected)


def test_a_specification_over_64_kib_round_trips():
    expected = small().assign_attrs(specification=json.dumps({"means": [0.125] * 100_000}))
    jb.save(expected, "result.nc")
    assert jb.load("result.nc").identical(expected)


def test_a_file_edited_with_plain_xarray_loads():
    jb.save(small(), "result.nc")
    xr.load_dataset("result.nc").rename(regret="loss").to_netcdf("edited.nc")
    assert list(jb.load("edited.nc").data_vars) == ["pulls", "final_pulls", "loss"]


def test_format_1_still_opens():
    result = jb.load(DATA / "format-1.nc")
    assert result.policy.values.tolist() == ["a/b", "naïve"]
    assert result.arm.values.tolist() == ["é", "=b", "$c$"]
    gaps = 0.5 - result.means
    np.testing.assert_allclose(result.regret.isel(time=-1), (result.final_pulls * gaps).sum("arm"), rtol=1e-6)
    assert (result.pulls.sum("arm") == result.time).all()
    assert len(jb.plot.regret(result, bounds=[0]).lines) == 3


def test_nothing_is_overwritten_unasked():
    result = small()
    jb.save(result, "result.nc")
    jb.save(result, "result.nc")
    Path("notes.txt").write_text("mine")
    for other, path, why in [
        (small(seed=1), "result.nc", "differs in: seed"),
        (result.isel(policy=[0]), "result.nc", "other parts"),
        (result, "notes.txt", "not a result"),
    ]:
        with pytest.raises(FileExistsError, match=why):
            jb.save(other, path)
    assert jb.load("result.nc").identical(result)
    jb.save(small(seed=1), "result.nc", overwrite=True)
    assert jb.load("result.nc").seed == 1


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    result = small()
    jb.save(result, "result.nc")

    def write_until_disk_is_full(path, contents):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_until_disk_is_full)
    with pytest.raises(OSError, match="No space"):
        jb.save(result, "result.nc")
    assert jb.load("result.nc").identical(result)
    assert [path.name for path in Path().iterdir()] == ["result.nc"]


def test_a_newer_or_cut_off_file_is_refused():
    jb.save(small().assign_attrs(format_version=99), "new.nc")
    with pytest.raises(ValueError, match="format 99; upgrade"):
        jb.load("new.nc")
    for byte_count in (0, 8, 3000):
        Path("cut.nc").write_bytes(Path("new.nc").read_bytes()[:byte_count])
        with pytest.raises(ValueError, match=r"cut\.nc is not a whole netCDF"):
            jb.load("cut.nc")
    xr.Dataset({"x": 1}).to_netcdf("other.nc")
    with pytest.raises(ValueError, match=r"other\.nc is not a jaxbandits result"):
        jb.load("other.nc")


def test_a_name_that_netcdf_rejects_is_reported_with_a_remedy():
    with pytest.raises(ValueError, match=r"'% lost'.*result\.rename"):
        jb.save(small().rename(regret="% lost"), "result.nc")
    assert not list(Path().iterdir())


def test_save_raises_if_its_copy_does_not_fit_in_memory(monkeypatch):
    result = small()
    monkeypatch.setattr(storage, "available_bytes", lambda: result.nbytes - 1)
    with pytest.raises(MemoryError, match=r"Call result\.to_netcdf"):
        jb.save(result, "result.nc")


def test_an_experiment_that_could_not_be_saved_is_refused_before_it_runs(monkeypatch):
    Path("sweep.toml").write_text(EXPERIMENT)
    experiment = read_experiment(Path("sweep.toml"))
    byte_count = pieces.result_bytes(experiment.cases[0].job)
    monkeypatch.setattr(pieces, "available_bytes", lambda: 1.9 * byte_count)
    with pytest.raises(MemoryError, match="the copy that saving makes"):
        next(run_experiment(experiment, Path("results")))


FAILING_FLOCK = """
#include <errno.h>
int flock(int descriptor, int operation) { errno = ENOLCK; return -1; }
"""
COPY_RESULT = """
import sys, pytest, xarray as xr, jaxbandits as jb
with pytest.raises(OSError):
    xr.open_dataset(sys.argv[1], engine="netcdf4")
result = jb.load(sys.argv[1])
jb.save(result, "copy.nc")
jb.save(result, "copy.nc")
assert jb.load("copy.nc").identical(result)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD and a C compiler")
def test_save_and_load_work_where_flock_fails():
    Path("flock.c").write_text(FAILING_FLOCK)
    subprocess.run(["cc", "-shared", "-fPIC", "flock.c", "-o", "flock.so"], check=True)
    variables = os.environ | {"LD_PRELOAD": str(Path("flock.so").resolve()), "HDF5_USE_FILE_LOCKING": "TRUE"}
    subprocess.run([sys.executable, "-c", COPY_RESULT, DATA / "format-1.nc"], env=variables, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak resident size from /proc")
def test_check_replaceable_does_not_read_the_data():
    def get_peak_bytes():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    result = jb.load(DATA / "format-1.nc").assign(large=("entry", np.ones(2**23)))
    jb.save(result, "result.nc")
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM to the current resident size.
    initial_bytes = get_peak_bytes()
    storage.check_replaceable(Path("result.nc"), result.specification, result)
    assert get_peak_bytes() - initial_bytes < result.nbytes / 2


@pytest.fixture
def chunks(monkeypatch):
    """Makes chunks 50 steps long and saves after each; lists them, and fails after `chunks.limit`."""

    class Chunks(list):
        limit = np.inf

    played, advance = Chunks(), runner._TilePlay.advance

    def counted(self):
        if len(played) >= played.limit:
            raise OSError(errno.ENOSPC, "No space left on device")
        played.append(self.works[0].tile.name)
        self.steps = 50
        return advance(self)

    monkeypatch.setattr(runner._TilePlay, "advance", counted)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("jaxbandits.execution.tiles.workers", lambda devices: 1)
    monkeypatch.setattr("jaxbandits.execution.tiles.best_width", lambda *args: 8)
    return played


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["scan", "leap"])
@pytest.mark.parametrize("damaged", [None, "tile-*", "pieces-*", "experiment-a.json"])
def test_a_resumed_job_is_identical_and_repeats_little(chunks, engine, damaged):
    size = {"horizon": 500, "runs": 12, "engine": engine}
    unbroken, whole = small(**size), len(chunks)
    chunks.clear()
    chunks.limit = whole * 5 // 6
    with pytest.raises(OSError, match="No space"):
        small(checkpoint="saved", **size)
    if damaged:
        newest = max(Path("saved").glob(damaged), key=lambda path: path.stat().st_mtime_ns)
        newest.write_bytes(newest.read_bytes()[:200])
    chunks.limit = np.inf
    assert small(checkpoint="saved", **size).identical(unbroken)
    assert len(chunks) <= whole + (damaged is not None)
    chunks.limit = 0
    assert small(checkpoint="saved", **size).identical(unbroken)


def test_a_format_1_checkpoint_still_resumes(chunks):
    shutil.copytree(DATA / "format-1.checkpoint", "saved")
    resumed = small(checkpoint="saved", runs=8)
    assert len(chunks) == 2
    xr.testing.assert_allclose(resumed, small(runs=8), rtol=2e-7)


@pytest.mark.exhaustive
def test_a_checkpoint_with_sums_of_squares_resumes(chunks, monkeypatch):
    """Earlier releases stored sums of squares, and no counts for the regret. Here the first two tiles do so."""
    options = {"runs": 12, "keep": "statistics", "record": "estimates"}
    add_piece = checkpoint.Checkpoint.add_piece

    def add_legacy_piece(self, tile, piece):
        legacy = dict(piece)
        for name in ("sum_regret", "sum_estimates"):
            squared_mean_term = piece[name] ** 2 / np.maximum(piece[f"{name}_count"], 1)
            legacy[f"{name}_squares"] = legacy.pop(f"{name}.deviations") + squared_mean_term
        del legacy["sum_regret_count"]
        add_piece(self, tile, legacy)

    expected, chunk_count = small(**options), len(chunks)
    chunks.clear()
    chunks.limit = chunk_count * 2 // 3
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "add_piece", add_legacy_piece)
        with pytest.raises(OSError, match="No space"):
            small(checkpoint="saved", **options)
    chunks.limit = chunk_count
    xr.testing.assert_allclose(small(checkpoint="saved", **options), expected, atol=1e-6)


def test_a_checkpoint_resumes_under_other_labels(chunks):
    shutil.copytree(DATA / "format-1.checkpoint", "saved")
    policies = [jb.UCB1(), jb.UCB1(0.5)]
    resumed = jb.simulate(jb.Bernoulli(ARMS.means), policies, horizon=200, runs=8, checkpoint="saved")
    assert len(chunks) == 2
    np.testing.assert_array_equal(resumed.final_pulls, small(runs=8).final_pulls)
    with pytest.raises(FileExistsError, match="differs in: policies"):
        jb.simulate(ARMS, policies[::-1], horizon=200, runs=8, checkpoint="saved")


def test_another_experiments_or_a_busy_folder_is_refused():
    small(checkpoint="saved")
    with pytest.raises(FileExistsError, match="differs in: runs"):
        small(checkpoint="saved", runs=5)
    with exclusive(Path("saved")), pytest.raises(BlockingIOError, match="Another process"):
        small(checkpoint="saved")


def test_a_change_in_a_users_code_makes_another_experiment():
    def policy(weight):
        class Mine(jb.IndexPolicy):
            def index(self, statistics, t, game):
                return statistics.mean + self._bonus(t) / statistics.pulls

            def _bonus(self, t):
                return weight * jnp.log(t)

        return Mine()

    jb.simulate(ARMS, policy(1), horizon=10, runs=1, checkpoint="saved")
    jb.simulate(ARMS, policy(1), horizon=10, runs=1, checkpoint="saved")
    with pytest.raises(FileExistsError, match="differs in: your own code"):
        jb.simulate(ARMS, policy(2), horizon=10, runs=1, checkpoint="saved")


def test_resuming_on_another_version_is_recorded(monkeypatch):
    small(checkpoint="saved")
    monkeypatch.setattr(dataset, "_versions", lambda: "jax 99")
    assert [part.count("jax 99") for part in small(checkpoint="saved").computed_on.split("; ")] == [1, 0]
