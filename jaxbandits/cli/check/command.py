"""Run the check: the system, then every case on every back end, then a summary."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

from jaxbandits.backends.choice import BackendName, local_devices
from jaxbandits.backends.cuda import device as cuda_device
from jaxbandits.cli.check import backends, comparisons, sampling, system
from jaxbandits.cli.check.cases import Case
from jaxbandits.cli.check.report import Report
from jaxbandits.cli.check.sampling import Sample, Workload


def run_check(cases: Sequence[Case], seed: int) -> bool:
    """Print the report, and return whether everything passed."""
    report, start = Report(), time.perf_counter()
    for heading, text in system.describe_software().items():
        report.print_field(heading, text)
    driver_has_gpu, driver = system.query_nvidia_driver()
    report.print_field("NVIDIA driver", driver)

    devices = []
    # Python's own format for a warning includes the path of the installation.
    with warnings.catch_warnings(record=True) as caught, report.catch_errors("devices"):
        devices = local_devices()
        has_kernel = [_check_device(report, device) for device in devices]
        # Each back end is compared with the one before it. `simulate` chooses by the first device.
        backend_names: list[BackendName] = ["reference", "xla", "cuda"] if has_kernel[0] else ["reference", "xla"]
        workload = sampling.choose_workload(devices)
        report.print_line()
        report.print_header()
        for case in cases:
            _check_case(report, case, backend_names, devices[0], workload, seed)

    report.print_line()
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        report.print_line(f"Warning: {message}")
    if driver_has_gpu and devices and cuda_device.architecture(devices[0]) is None:
        report.print_line(f"WARNING: JAX does not use this machine's NVIDIA GPU. {system.explain_unused_gpu()}")
    hardware = f"{len(devices)} x {devices[0].device_kind}" if devices else "no device"
    summary = f"on {hardware}, with seed {seed}, in {time.perf_counter() - start:.0f} s"
    report.print_line(f"FAILED {summary}: {'; '.join(report.failures)}." if report.failures else f"Passed {summary}.")
    return not report.failures


def _check_device(report: Report, device: Any) -> bool:
    """Print the device, and return whether it runs CUDA kernels."""
    name = f"Device {device.id}"
    report.print_field(name, system.describe_device(device))
    if cuda_device.architecture(device) is None:
        return False
    with report.catch_errors(f"{name}, trial kernel"):
        # The trial of a warp includes that of a thread.
        failure = cuda_device.find_trial_failure(device, "warp")
        report.print_field("Trial kernel", "FAILED" if failure else "passed")
        if failure:
            report.add_failure(f"{name}, trial kernel", [failure])
        return not failure
    return False


def _check_case(
    report: Report, case: Case, backend_names: list[BackendName], device: Any, workload: Workload, seed: int
) -> None:
    known = case.known
    heading = f"{case.title}, {case.horizon:,} rounds: known regret {known.mean:.2f} +- {known.stderr:.2f}"
    report.print_line(heading)
    with report.catch_errors(f"{case.title} (auto)"):
        report.start_row("auto")
        report.print_line(f" takes {backends.describe_auto(case, device)}")
    previous: tuple[BackendName, Sample] | None = None
    for backend in backend_names:
        name = f"{case.title} ({backend})"
        with report.catch_errors(name):
            report.start_row(backend)
            sample, rounds_per_second, compile_seconds = sampling.measure_case(case, backend, workload, seed)
            identical, mismatches = _compare_sample(case, backend, sample, previous, device)
            report.finish_row(
                f"{sample.regrets.size:,}",
                f"{comparisons.compute_mean(sample, known):.2f}",
                f"{comparisons.compute_tolerance(known, sample.regrets.size, known.runs):.2f}",
                identical,
                f"{rounds_per_second:.1e}",
                f"{compile_seconds:.1f}",
                "MISMATCH" if mismatches else "ok",
            )
            if mismatches:
                report.add_failure(name, mismatches)
            previous = backend, sample


def _compare_sample(
    case: Case, backend: BackendName, sample: Sample, previous: tuple[BackendName, Sample] | None, device: Any
) -> tuple[str, list[str]]:
    """The percentage of runs identical to the previous back end's, if they share a generator, and all mismatches."""
    identical = "-"
    mismatches = [comparisons.find_invalid_runs(sample, case), comparisons.find_known_mismatch(sample, case.known)]
    if previous:
        other_name, other = previous
        if backends.share_generator(backend, other_name, device):
            identical = f"{comparisons.compare_pulls(sample, other).mean():.1%}"
            mismatches.append(comparisons.find_divergence(sample, other, other_name))
            mismatches.append(comparisons.find_paired_mismatch(sample, other, other_name, case.known))
        else:
            mismatches.append(comparisons.find_independent_mismatch(sample, other, other_name, case.known))
    return identical, [mismatch for mismatch in mismatches if mismatch]
