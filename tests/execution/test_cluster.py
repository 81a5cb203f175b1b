"""Joining a cluster, and the GPUs that each process selects."""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxbandits as jb
from jaxbandits.execution import cluster

# MOCK_GPUS has one character for each visible GPU, which is its UUID.
MOCK_DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return *getenv("MOCK_GPUS") ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = strlen(getenv("MOCK_GPUS")); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, getenv("MOCK_GPUS")[device], 16); return 0; }
"""
# Each launch is a pair of this process's environment variables and the arguments of `join`.
JOIN_REPEATEDLY = """
import json, os, sys, jax
from unittest import mock
from jaxbandits.execution import cluster
sys.modules["mpi4py"] = None
cluster._is_cuda_enabled = lambda: True
selections = []
for variables, arguments in json.loads(sys.argv[1]):
    jax.config.update("jax_cuda_visible_devices", "all")
    with mock.patch.dict(os.environ, variables):
        cluster.join(*arguments)
    selections.append(jax.config.read("jax_cuda_visible_devices"))
    jax.distributed.shutdown()
print(json.dumps(selections))
"""
SIMULATE = """
import sys, jax, jaxbandits as jb
from jaxbandits.execution import cluster, runner
index = int(sys.argv[2])
jax.config.update("jax_num_cpu_devices", 2 + index)
cluster.join(sys.argv[1], 2, index)
device_counts, get_programs = set(), runner.programs_for
runner.programs_for = lambda *arguments: device_counts.add(len(arguments[-1])) or get_programs(*arguments)
jb.save(jb.simulate(jb.Bernoulli([0.5, 0.4]), jb.Uniform(), horizon=20, runs=5000), f"{index}.nc")
print(*device_counts)
"""


def find_free_addresses(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]
    for probe in probes:
        probe.close()
    return addresses


def run_processes(code, argument_lists, **variables):
    """The standard output of `code`, run concurrently with each list of arguments."""
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu"} | variables
    processes = [
        subprocess.Popen([sys.executable, "-c", code, *arguments], env=variables, stdout=subprocess.PIPE, text=True)
        for arguments in argument_lists
    ]
    try:
        outputs = [process.communicate(timeout=180)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [output.splitlines()[-1] for output in outputs]


def describe_launch(launcher, address, rank, local_rank):
    """The environment variables and the arguments of `join` for one of two processes."""
    open_mpi = {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_LOCAL_RANK": local_rank}
    slurm = {"SLURM_JOB_ID": 1, "SLURM_NTASKS": 2, "SLURM_PROCID": rank, "SLURM_LOCALID": local_rank}
    variables, arguments = {
        "mpich": ({"PMI_SIZE": 2, "PMI_RANK": rank, "MPI_LOCALRANKID": local_rank}, [address, None, None]),
        "open-mpi-4": (open_mpi | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1"}, [address, None, None]),
        "open-mpi-5": (open_mpi, [address, None, None]),
        "open-mpi-5-explicit": (open_mpi, [address, 2, rank]),
        "slurm": (slurm | {"SLURM_STEP_NODELIST": "127.0.0.1"}, [None, None, None]),
        "manual": ({}, [address, 2, rank]),
    }[launcher]
    variables |= {"JAX_COORDINATOR_PORT": address.partition(":")[2], "JAX_COORDINATOR_BIND_ADDRESS": address}
    return {name: str(value) for name, value in variables.items()}, arguments


# Each process's local rank, visible GPUs, JAX_LOCAL_DEVICE_IDS and expected selection.
LAYOUTS = {
    "one task on each node": [(0, "abcd", "", "0,1,2,3"), (0, "ef", "", "0,1")],
    "one GPU bound to each task": [(0, "a", "", "0"), (1, "b", "", "0")],
    "two tasks share four GPUs": [(0, "abcd", "", "0,2"), (1, "abcd", "", "1,3")],
    "JAX_LOCAL_DEVICE_IDS": [(0, "abcdefgh", "0,1,2,3", "0,1,2,3"), (1, "abcdefgh", "5,6", "5,6")],
}
# Joining takes a second, so each launcher is paired with only some layouts.
CASES = [
    *(("mpich", layout) for layout in LAYOUTS),
    *(("slurm", layout) for layout in LAYOUTS),
    ("open-mpi-4", "one GPU bound to each task"),
    ("open-mpi-5", "one task on each node"),
    ("open-mpi-5-explicit", "one task on each node"),
    ("manual", "two tasks share four GPUs"),
]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler")
@pytest.mark.exhaustive
def test_each_process_selects_all_its_gpus_under_every_launcher():
    Path("driver.c").write_text(MOCK_DRIVER)
    subprocess.run(["cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], check=True)
    launches = [[], []]
    for (launcher, layout), address in zip(CASES, find_free_addresses(len(CASES)), strict=True):
        for rank, (local_rank, gpus, device_ids, _) in enumerate(LAYOUTS[layout]):
            variables, arguments = describe_launch(launcher, address, rank, local_rank)
            launches[rank].append((variables | {"MOCK_GPUS": gpus, "JAX_LOCAL_DEVICE_IDS": device_ids}, arguments))
    outputs = run_processes(JOIN_REPEATEDLY, [[json.dumps(x)] for x in launches], LD_LIBRARY_PATH=str(Path.cwd()))
    for rank, output in enumerate(outputs):
        selections = dict(zip(CASES, json.loads(output), strict=True))
        assert selections == {(launcher, layout): LAYOUTS[layout][rank][-1] for launcher, layout in CASES}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_processes_with_unequal_device_counts_use_them_all_and_match_one_device():
    (address,) = find_free_addresses(1)
    outputs = run_processes(SIMULATE, [[address, "0"], [address, "1"]], JAX_COORDINATOR_BIND_ADDRESS=address)
    assert outputs == ["2", "3"]
    expected = jb.simulate(jb.Bernoulli([0.5, 0.4]), jb.Uniform(), horizon=20, runs=5000)
    assert jb.load("0.nc").equals(expected)
    assert jb.load("1.nc").equals(expected)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (["abcd"] * 4, [[0], [1], [2], [3]]),
        (["abcd"] * 3, [[0, 3], [1], [2]]),
        (["ab", "ba"], [[0], [0]]),
        (["ab", "a"], [[1], [0]]),
        (["", "ab"], [[], [0, 1]]),
    ],
)
def test_every_gpu_is_assigned_to_one_process(visible, expected):
    assert cluster._assign_gpus([list(uuids) for uuids in visible]) == expected


def test_more_processes_than_gpus_is_an_error():
    with pytest.raises(ValueError, match=r"Process 2 has no GPU.* all 2 .*at most one process for each GPU"):
        cluster._assign_gpus([["a", "b"]] * 3)


@pytest.mark.parametrize(
    ("platforms", "plugin", "expected"),
    [(None, "xla_cuda13", True), ("cuda,cpu", "xla_cuda12", True), ("cpu", "xla_cuda13", False), (None, "rocm", False)],
)
def test_gpus_are_assigned_only_if_jax_would_use_cuda(monkeypatch, platforms, plugin, expected):
    plugins = importlib.metadata.EntryPoints([importlib.metadata.EntryPoint(plugin, plugin, "jax_plugins")])
    monkeypatch.setattr(importlib.metadata, "entry_points", plugins.select)
    monkeypatch.setattr(type(jax.config), "jax_platforms", platforms)
    assert cluster._is_cuda_enabled() == expected


def test_open_mpi_5_without_a_coordinator_needs_mpi4py(monkeypatch):
    methods = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: methods.append(options))
    monkeypatch.setattr(cluster, "_select_gpus", lambda: None)
    for name, value in {"SIZE": "8", "RANK": "5", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", value)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="Install mpi4py, or add --coordinator"):
        cluster.join(None, None, None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "mpi4py")
    cluster.join(None, None, None)
    assert methods == [{"cluster_detection_method": "mpi4py"}]
