"""Test on Colab's versions and the lower bounds in pyproject.toml, in a temporary environment.

It checks the notebooks' install cell, runs tests that touch each library, and runs the tests of the back ends.
Command-line arguments go to pytest in place of those two selections:

    python3.13 scripts/lowest.py --exhaustive tests/backends

Run it with the oldest supported Python, for which the old versions have wheels.
"""

import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Colab's versions of packages that have no lower bound of their own. Its JAX is the lower bound.
COLAB_PINS = ["cuda-bindings==13.0.3", "nvidia-cuda-nvrtc==13.0.*", "toolz==0.12.1"]
# These are left for the install cell to resolve.
NOT_PREINSTALLED = ("chex", "equinox", "netCDF4")
LIBRARY_TESTS = [
    "tests/data/test_readers.py",
    "tests/data/test_logs.py",
    "tests/test_frames.py",
    "tests/results/test_summary.py",
    "tests/results/test_storage.py",
    "tests/engines/test_assertions.py",
    "tests/execution/test_cluster.py",
    "tests/execution/test_platforms.py",
    "jaxbandits/results/storage.py",
    "jaxbandits/plot",
    "jaxbandits/tuning/tune.py",
]
# To fit CI's hour, the kernel's costly products of policies and environments run only on the latest versions.
KERNEL_TESTS = "tests/backends/test_cuda.py"
BACKEND_TESTS = ["--exhaustive", "tests/backends", f"--ignore={KERNEL_TESTS}", "-k", "not faulty_instruction"]


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["tables"]
    pins = [requirement.replace(">=", "==") for requirement in requirements] + COLAB_PINS
    selections = [sys.argv[1:]] if sys.argv[1:] else [[*LIBRARY_TESTS, KERNEL_TESTS], BACKEND_TESTS]
    install = ["-m", "pip", "install", "--quiet", "--no-compile"]
    with tempfile.TemporaryDirectory() as directory:
        venv.create(directory, with_pip=True)
        for arguments in (
            [*install, *(pin for pin in pins if not pin.startswith(NOT_PREINSTALLED))],
            ["scripts/colab.py"],
            [*install, "--editable", ".[test]", *pins],
            ["-m", "jaxbandits", "run", "--help"],
            *(
                ["-m", "pytest", "--quiet", "-n", "auto", "-o", f"cache_dir={directory}", *selection]
                for selection in selections
            ),
        ):
            subprocess.run([Path(directory, "bin", "python"), *arguments], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
