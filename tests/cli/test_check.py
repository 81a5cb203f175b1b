"""`jaxbandits check`, on one of its cases with few runs, and once as a whole."""

import csv
import importlib
import math
import os
import platform
import re
import subprocess
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import host_build
import jax
import pytest
from typer.testing import CliRunner

import jaxbandits as jb
from jaxbandits.backends.cuda import device
from jaxbandits.cli.check import cases, command, comparisons, sampling
from jaxbandits.cli.check.redaction import redact_text
from jaxbandits.cli.main import app

CASES = {case.title: case for case in cases.read_cases()}
UCB1_CASE = CASES["UCB1, 1 of 5 arms"]
CPU_WORKLOAD = sampling.choose_workload(jax.devices("cpu"))


@pytest.fixture(autouse=True)
def _use_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def invoke_check(*selected_cases, runs=256):
    with (
        mock.patch.object(cases, "read_cases", return_value=list(selected_cases)),
        mock.patch.object(sampling, "choose_workload", return_value=sampling.Workload(runs, runs, 0)),
    ):
        return CliRunner().invoke(app, ["check"], catch_exceptions=False)


def parse_rows(output):
    """Each row's back end and result."""
    return re.findall(r"^  (reference|xla|cuda) .*?(\w+)$", output, re.MULTILINE)


def install_nvidia_smi(monkeypatch, script):
    Path("nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)


class TestKnownRegrets:
    def test_every_policy_of_the_papers_has_a_small_and_a_large_problem(self):
        for name in ("KLCUCB", "Thompson", "ESCB", "UCB1", "MOSS", "EXP3", "INF"):
            small, large = cases.select_cases(list(CASES.values()), [name])
            assert len(small.means) == 5
            assert (math.comb(len(large.means), large.choose) if name == "ESCB" else len(large.means)) > 32

    def test_the_false_alarm_probabilities_sum_to_under_1e_4(self):
        # Three back ends against the known regret, and two comparisons of up to two tests each.
        assert len(CASES) * (3 + 2 * 2) * comparisons.FALSE_ALARM_PROBABILITY < 1e-4

    def test_the_independent_simulator_regenerates_the_table(self):
        # Without Numba the simulator runs as plain Python, so only a few runs are affordable.
        with mock.patch.dict(sys.modules, numba=types.SimpleNamespace(njit=lambda **_: lambda function: function)):
            sys.modules.pop("baseline", None)
            baseline = importlib.import_module("baseline")
        rows = list(csv.DictReader(cases.TABLE_PATH.read_text().splitlines()))
        with Path("table.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(row | {"runs": 30, "mean": ""} for row in rows if row["policy"] in ("UCB1", "MOSS"))
        baseline.update_table("table.csv")
        regenerated_cases = cases.read_cases(Path("table.csv"))
        assert len(regenerated_cases) == 4
        for case in regenerated_cases:
            shipped = CASES[case.title].known
            assert case.known.mean == pytest.approx(shipped.mean, abs=4 * case.known.stderr)
            assert case.known.standard_deviation == pytest.approx(shipped.standard_deviation, rel=0.5)

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("title", "miscalibrated_policy"),
        [("UCB1, 1 of 5 arms", jb.UCB1(scale=2.06)), ("KLCUCB, 3 of 100 arms", jb.KLCUCB(scale=1.1))],
        ids=["UCB1", "KLCUCB"],
    )
    def test_a_small_error_in_a_constant_is_detected(self, title, miscalibrated_policy):
        case = CASES[title]
        for policy in (case.policy, miscalibrated_policy):
            sample = sampling.measure_case(case._replace(policy=policy), "xla", CPU_WORKLOAD, 0).sample
            assert comparisons.find_invalid_runs(sample, case) is None
            assert bool(comparisons.find_known_mismatch(sample, case.known)) == (policy is miscalibrated_policy)


@pytest.mark.slow
class TestOnACpu:
    def test_correct_back_ends_pass(self):
        result = invoke_check(UCB1_CASE)
        assert result.exit_code == 0
        assert parse_rows(result.stdout) == [("reference", "ok"), ("xla", "ok")]
        assert re.search(r"auto +takes xla\n", result.stdout)
        assert re.search(r"xla +512 .* 100\.0% +\d\.\de\+\d\d", result.stdout)

    def test_a_wrong_constant_fails(self):
        result = invoke_check(UCB1_CASE._replace(policy=jb.UCB1(scale=1)))
        assert result.exit_code == 1
        assert parse_rows(result.stdout) == [("reference", "MISMATCH"), ("xla", "MISMATCH")]
        assert "differs from the known regret by -" in result.stdout

    def test_an_exception_is_reported_and_the_other_rows_run(self, monkeypatch):
        def simulate(**arguments):
            if arguments["backend"] == "reference":
                warnings.warn("low memory", stacklevel=1)
                raise RuntimeError("cannot load /home/alice/lib/libfoo.so.1")
            return jb.simulate(**arguments)

        monkeypatch.setattr(sampling, "simulate", simulate)
        result = invoke_check(UCB1_CASE)
        assert result.exit_code == 1
        assert parse_rows(result.stdout) == [("reference", "ERROR"), ("xla", "ok")]
        assert "RuntimeError: cannot load <path>/libfoo.so.1\n    in test_check.py:" in result.stdout
        assert "Warning: low memory" in result.stdout
        assert re.search(r"FAILED .*: UCB1, 1 of 5 arms \(reference\)\.\n$", result.stdout)


@pytest.mark.slow
class TestOnTheHostBuild:
    @pytest.mark.exhaustive
    def test_a_correct_kernel_passes_and_one_with_an_inexact_square_root_fails(self):
        macros = ""

        def launch(source, *arguments):
            return host_build.launch(macros + source, *arguments)

        # The trial kernel is bypassed, because it may detect the fault first.
        with host_build.emulate_gpu(launch), mock.patch.object(device, "find_trial_failure", return_value=None):
            correct = invoke_check(UCB1_CASE)
        macros = "#define sqrt(x) pow(x, 0.51f)\n"
        with host_build.emulate_gpu(launch), mock.patch.object(device, "find_trial_failure", return_value=None):
            inexact = invoke_check(UCB1_CASE)
        assert (correct.exit_code, inexact.exit_code) == (0, 1)
        assert "takes cuda (thread per run)" in correct.stdout
        assert parse_rows(correct.stdout) == [("reference", "ok"), ("xla", "ok"), ("cuda", "ok")]
        assert parse_rows(inexact.stdout) == [("reference", "ok"), ("xla", "ok"), ("cuda", "MISMATCH")]
        assert "differs from the same runs of xla" in inexact.stdout

    def test_a_failed_trial_fails_the_check_and_is_the_reason_for_xla(self):
        def launch(*arguments):
            raise jax.errors.JaxRuntimeError("CUDA_ERROR_UNSUPPORTED_PTX_VERSION")

        with (
            host_build.emulate_gpu(launch, run_trial=True),
            mock.patch.object(sampling, "simulate", side_effect=RuntimeError),
        ):
            without_cases, with_case = invoke_check(), invoke_check(UCB1_CASE)
        assert without_cases.exit_code == 1
        assert re.search(r"Trial kernel: +FAILED\n.*PTX_VERSION", without_cases.stdout)
        assert re.search(r"takes xla \[.*PTX_VERSION", with_case.stdout)
        assert [backend for backend, _ in parse_rows(with_case.stdout)] == ["reference", "xla"]


class TestSystem:
    def test_versions_and_settings_are_printed_without_private_values(self, monkeypatch):
        monkeypatch.setenv("XLA_FLAGS", "--xla_dump_to=/home/private --xla_cpu_enable_fast_math=false")
        monkeypatch.setenv("LD_LIBRARY_PATH", "private-directory")
        monkeypatch.setenv("JAX_PRIVATE_TOKEN", "private-token")
        output = invoke_check().stdout
        assert f"jax {jax.__version__}" in output
        assert platform.python_version() in output
        assert "--xla_dump_to=<path> --xla_cpu_enable_fast_math=false" in output
        assert "LD_LIBRARY_PATH is set" in output
        assert "private" not in output

    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("in '/home/alice/venv/jax/api.py', line 3", "in '<path>/api.py', line 3"),
            ("/home/alice.smith", "<path>"),
            (r"C:\Users\alice\nvrtc64_130_0.dll", "<path>/nvrtc64_130_0.dll"),
            ("GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", "GPU-<uuid>"),
            ("rounds/s and 1 / 2", "rounds/s and 1 / 2"),
        ],
    )
    def test_redaction(self, text, expected):
        assert redact_text(text) == expected

    def test_a_gpu_that_jax_does_not_use_gets_a_warning(self, monkeypatch):
        install_nvidia_smi(monkeypatch, "echo 'Tesla T4, 580.82, 15360 MiB'")
        output = invoke_check().stdout
        assert re.search(r"NVIDIA driver: +Tesla T4, 580\.82", output)
        assert "WARNING: JAX does not use this machine's NVIDIA GPU" in output

    def test_a_broken_driver_is_printed(self, monkeypatch):
        install_nvidia_smi(monkeypatch, "echo 'Driver/library version mismatch'; exit 18")
        assert "nvidia-smi failed: Driver/library version mismatch" in invoke_check().stdout

    def test_versions_are_printed_if_jax_finds_no_device(self, monkeypatch):
        monkeypatch.setattr(command, "local_devices", mock.Mock(side_effect=RuntimeError("Unable to initialize")))
        result = invoke_check(UCB1_CASE)
        assert result.exit_code == 1
        assert f"jax {jax.__version__}" in result.stdout
        assert "RuntimeError: Unable to initialize" in result.stdout

    def test_an_unknown_policy_is_refused(self):
        with pytest.raises(ValueError, match="--policy is 'ucb'; give one of KLCUCB, Thompson"):
            CliRunner().invoke(app, ["check", "--policy", "ucb"], catch_exceptions=False)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_whole_command_passes_on_two_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    process = subprocess.run(
        [sys.executable, "-m", "jaxbandits", "check"], env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert parse_rows(process.stdout) == [("reference", "ok"), ("xla", "ok")] * len(CASES)
    assert "Passed on 2 x cpu" in process.stdout
