"""What the CUDA kernels compile to, which can be read with no GPU. Needs the `test` extra."""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility
from timing import header, row
from workloads import WORKLOADS, create_linear

import jaxbandits as jb
from jaxbandits.backends.cuda import nvrtc, threads


class Compiled(NamedTuple):
    instructions: int
    """In the loop over the rounds, with each inner loop and each rare branch counted once."""
    registers: int
    spilled_bytes: int
    seconds: float


def source_of(policy: jb.Policy, arms: jb.Environment, **options: Any) -> str:
    """The CUDA C that `rollout` would launch."""
    sources = []

    def launch(source: str, architecture: int, blocks: int, inputs: Any, outputs: list[Any]) -> list[jax.Array]:
        sources.append(source)
        return [jnp.zeros(output.shape, output.dtype) for output in outputs]

    size = {"horizon": 100_000, "runs": 64} | options
    with mock.patch.object(threads, "launch", launch):
        jax.eval_shape(lambda key: jb.rollout(policy, arms, key, backend="cuda", **size), jax.random.key(0))
    jax.clear_caches()
    return sources[-1]


def round_loop(listing: str) -> list[str]:
    """The largest loop but one. The largest, around it, is over the recorded times."""
    code = {int(address, 16): text for address, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", listing)}
    ends: dict[int, int] = {}
    for address, text in code.items():
        if (jump := re.search(r"BRA.* 0x([0-9a-f]+)", text)) and int(jump[1], 16) < address:
            ends[int(jump[1], 16)] = address
    _, (start, end), *_ = sorted(ends.items(), key=lambda loop: loop[0] - loop[1])
    return [text for address, text in code.items() if start <= address <= end]


def dump_cubin(cubin: bytes, option: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        tool = find_nvidia_binary_utility("cuobjdump")
        return subprocess.check_output([tool, option, path], text=True, env={"PATH": Path(tool).parent})


def measure_resources(source: str, architecture: int) -> tuple[int, int]:
    """A thread's registers, and the bytes that it spills."""
    usage = dump_cubin(nvrtc.compile_source(source, architecture, machine_code=True), "-res-usage")
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def inspect(source: str, architecture: int) -> Compiled:
    began = time.process_time()
    cubin = nvrtc.compile_source(source, architecture, machine_code=True)
    seconds = time.process_time() - began
    return Compiled(len(round_loop(dump_cubin(cubin, "-sass"))), *measure_resources(source, architecture), seconds)


def kernels(options: argparse.Namespace) -> None:
    """Instructions, registers and spills of the CUDA kernels; no GPU is needed."""
    header("policy", "arms", "choose", "GPU", "instructions", "registers", "spilled bytes", "compile s")
    problems = [WORKLOADS["A"][:2], *((np.linspace(0.1, 0.9, count), 1) for count in (16, 32, 100, 512))]
    policies = jb.KLCUCB(), jb.Thompson(), jb.UCB1()
    cells = [(policy, jb.Bernoulli(means), choose) for means, choose in problems for policy in policies]
    cells += [(jb.LinUCB(), create_linear(count), 1) for count in (10, 100, 512)]
    for policy, environment, choose in cells:
        source = source_of(policy, environment, choose=choose)
        for name, architecture in (("H100", 90), ("T4", 75)):
            row(policy.name, environment.arms, choose, name, *inspect(source, architecture))
