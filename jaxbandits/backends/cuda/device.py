"""Find an NVIDIA GPU, and prove that kernels compute correctly on it before trusting one."""

import functools
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxbandits.backends.choice import Layout
from jaxbandits.backends.cuda import trial
from jaxbandits.numerics.floats import is_double

PLATFORM = "cuda"
"""The name under which JAX lowers programs for these GPUs."""
OLDEST = 75
"""A T4's compute capability, for which a program is exported when there is no GPU to ask."""


def architecture(device: Any) -> int | None:
    """The compute capability of an NVIDIA GPU, such as 90 for an H100, or None for another device."""
    if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
        return None
    return int(device.compute_capability.replace(".", ""))


def find_trial_failure(device: Any, layout: Layout) -> str | None:
    """Why kernels of this layout cannot be used on this GPU in JAX's current precision, or None if they can."""
    capability = architecture(device)
    assert capability is not None
    if capability < OLDEST:
        return f"{device.device_kind} is older than a T4"
    # A warp's threads also execute all that a single thread does.
    failure = run_trial(device, capability, "thread", is_double())
    return failure or (run_trial(device, capability, layout, is_double()) if layout == "warp" else None)


@functools.cache
def run_trial(device: Any, capability: int, layout: Layout, double: bool) -> str | None:
    """What went wrong in the layout's trial, with a warning, or None."""

    def find_mismatch() -> str | None:
        with jax.enable_x64(double), jax.debug_nans(False), jax.debug_infs(False):
            return trial.find_mismatch(trial.create_tasks(layout), device, capability)

    try:
        # A thread of its own is outside any trace that the caller is in.
        with ThreadPoolExecutor(1) as pool:
            mismatch = pool.submit(find_mismatch).result()
        failure = mismatch and f"a trial kernel gave a wrong answer: {mismatch}"
    except (RuntimeError, ValueError) as error:
        failure = f"a trial kernel failed: {error!s:.300}"
    if failure:
        warnings.warn(f"Using plain XLA on {device.device_kind}, which is much slower, as {failure}.", stacklevel=3)
    return failure
