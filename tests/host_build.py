"""Build the CUDA kernel's own source with the C++ compiler, so that a CPU can stand in for a GPU."""

import contextlib
import ctypes
import functools
import math
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxbandits.backends import choice
from jaxbandits.backends.cuda import device, positions, source, tensors, threads
from jaxbandits.execution import cache, programs

_FAILURES = {
    1: "the threads of a warp reached different exchanges",
    2: "an exchange left out some of a warp's threads",
    3: "a buffer was accessed out of bounds",
}


@functools.cache
def build(text, argument_count):
    arguments = ", ".join(f"a[{i}]" for i in range(argument_count))
    grid = f"""
extern "C" int grid(int blocks, void** arguments) {{
  return run_grid(blocks, [](void** a) {{ {source.KERNEL}({arguments}); }}, arguments);
}}"""
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory, "kernel.so")
        # A fortified `_longjmp` refuses to switch stacks.
        options = ["-Og", "-std=c++17", "-w", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-shared", "-fPIC"]
        command = ["g++", *options, "-include", Path(__file__).with_suffix(".h"), "-xc++", "-", "-o", library]
        subprocess.run(command, input=(text + grid).encode(), check=True)
        return ctypes.CDLL(str(library)).grid


def launch(text, architecture, blocks, inputs, outputs):
    grid = build(text, len(inputs) + len(outputs))

    def run(context, outputs, *inputs):
        # A GPU's memory starts out uninitialised too.
        for output in outputs:
            np.asarray(output).view(np.uint8).fill(0xAB)
        pointers = [np.asarray(buffer).ctypes.data for buffer in (*inputs, *outputs)]
        if status := grid(blocks, (ctypes.c_void_p * len(pointers))(*pointers)):
            raise AssertionError(_FAILURES[status])

    return buffer_callback(run, outputs, vmap_method="sequential")(*inputs)


def check_bounds():
    """A context in which translated kernels check each buffer offset. Only the host can compile their source."""

    def format_entry(buffer, shape, index):
        return f"{buffer.name}[check_offset({positions.flatten(index, shape)}, {math.prod(shape)}) * {buffer.stride}]"

    return mock.patch.object(tensors.Buffer, "format_entry", format_entry)


def clear_caches():
    device.run_trial.cache_clear()
    programs._kept.clear()
    jax.clear_caches()


@contextlib.contextmanager
def emulate_gpu(launcher=launch, *, run_trial=False):
    """Inside this, the CPU passes for an H100. A real GPU is used as it is. The trial takes seconds, so is optional."""
    if device.architecture(jax.devices()[0]) is not None and launcher is launch:
        yield
        return
    with (
        mock.patch.object(threads, "launch", launcher),
        mock.patch.object(device, "architecture", return_value=90),
        mock.patch.object(device, "PLATFORM", "cpu"),
        mock.patch.object(cache, "is_enabled", return_value=False),
        mock.patch.object(choice, "CPU", choice.ACCELERATOR),
        contextlib.nullcontext() if run_trial else mock.patch.object(device, "run_trial", return_value=None),
    ):
        clear_caches()
        try:
            yield
        finally:
            clear_caches()
