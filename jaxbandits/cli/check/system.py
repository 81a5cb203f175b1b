"""The versions, settings and devices that a bug report needs."""

import importlib.metadata
import os
import platform
import subprocess
from typing import Any

import jax

from jaxbandits.backends.cuda import device as cuda_device

_PACKAGE_GROUPS = {
    "Packages": ("jaxbandits", "jax", "jaxlib", "numpy", "libtpu"),
    "CUDA plugin": ("jax-cuda12-plugin", "jax-cuda12-pjrt", "jax-cuda13-plugin", "jax-cuda13-pjrt"),
    "NVRTC": ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12"),
    "CUDA bindings": ("cuda-bindings",),
}
_JAX_OPTIONS = (
    "jax_platforms",
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_disable_jit",
    "jax_disable_most_optimizations",
    "jax_enable_compilation_cache",
)
_ENVIRONMENT_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "JAX_CUDA_VISIBLE_DEVICES",
    "JAX_DEFAULT_DEVICE",
    "JAX_PLATFORM_NAME",
    "XLA_FLAGS",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
)


def describe_software() -> dict[str, str]:
    """Lines by heading. This initialises no JAX back end, so it works where that fails."""
    lines = {"Python": f"{platform.python_version()} on {platform.platform()}, {os.cpu_count()} CPUs"}
    for heading, names in _PACKAGE_GROUPS.items():
        packages = [
            f"{name} {found.version}" for name in names for found in importlib.metadata.distributions(name=name)
        ]
        lines[heading] = ", ".join(packages) or "no package installed"
    variables = [f"{name}={os.environ[name]!r}" for name in _ENVIRONMENT_VARIABLES if name in os.environ]
    if "LD_LIBRARY_PATH" in os.environ:
        variables.append("LD_LIBRARY_PATH is set")
    lines["JAX options"] = ", ".join(f"{name.removeprefix('jax_')}={jax.config.values[name]}" for name in _JAX_OPTIONS)
    lines["Environment"] = ", ".join(variables) or "no XLA or CUDA variable set"
    return lines


def query_nvidia_driver() -> tuple[bool, str]:
    """Whether the driver reports a GPU, which JAX may still not use; and its GPUs and version, or the error."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except FileNotFoundError:
        return False, "nvidia-smi not found"
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, f"nvidia-smi failed: {error}"
    if process.returncode:
        return False, f"nvidia-smi failed: {' '.join((process.stdout + process.stderr).split())}"
    return True, "; ".join(process.stdout.splitlines())


def describe_device(device: Any) -> str:
    if (architecture := cuda_device.architecture(device)) is None:
        return device.device_kind
    runtime = " ".join(device.client.platform_version.split())
    return f"{device.device_kind}, compute capability {architecture / 10}, {runtime}"


def explain_unused_gpu() -> str:
    """Why JAX's default device is not the NVIDIA GPU that the driver reports."""
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return (
            f"JAX reports: {error}\nInstall jaxbandits with its cuda13 extra, and check the driver's version and "
            "JAX_PLATFORMS, CUDA_VISIBLE_DEVICES and LD_LIBRARY_PATH."
        )
    return "A setting selects another default device; check JAX_PLATFORMS, JAX_PLATFORM_NAME and JAX_DEFAULT_DEVICE."
