"""Take the CUDA kernels and the plain programs through XLA's GPU compiler, on a machine with no GPU.

    pip install ".[cuda13]"
    python scripts/compile_for_gpu.py

It uses private parts of JAX to describe a GPU that is not there, and is checked on JAX 0.11 and 0.12.
"""

import os
import re
import time

# Autotuning and the radix sort's planning would ask a real GPU.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from jax._src import xla_bridge

import jaxbandits as jb

# Compute capability, multiprocessors, threads on each, shared bytes on each, and memory in GB.
GPUS = {"T4": (7, 5, 40, 1024, 65_536, 15), "H100": (9, 0, 132, 2048, 233_472, 80)}


def create_absent_gpu(name: str) -> jax.Device:
    major, minor, cores, threads, shared, memory = GPUS[name]
    description = f"""platform_name: "CUDA" device_description_str: "NVIDIA {name}"
        gpu_device_info {{
          cuda_compute_capability {{ major: {major} minor: {minor} }}
          core_count: {cores} fpus_per_core: 64 clock_rate_ghz: 1.5 threads_per_warp: 32
          threads_per_block_limit: 1024 threads_per_core_limit: {threads}
          block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
          shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared - 1024} shared_memory_per_core: {shared}
          registers_per_core_limit: 65536 registers_per_block_limit: 65536
          l2_cache_size: 4194304 memory_bandwidth: 300000000000 device_memory_size: {memory * 10**9}
        }}"""
    xla_bridge._discover_and_register_pjrt_plugins()
    topology = xla_bridge._topology_factories["cuda"]("", target_config=description, topology="1x1x1")
    return topology._make_compile_only_devices()[0]


def compile_rollout(gpu: jax.Device, policy: jb.Policy, arm_count: int, backend: str, engine: str) -> str:
    arms, size = jb.Bernoulli(np.linspace(0.5, 0.3, arm_count)), {"horizon": 100_000, "runs": 512, "choose": 2}
    key = jax.ShapeDtypeStruct((2,), np.uint32, sharding=jax.NamedSharding(jax.sharding.Mesh([gpu], "gpu"), jax.P()))
    with jax.enable_x64(engine == "leap"):
        play = jax.jit(lambda key: jb.rollout(policy, arms, key, backend=backend, engine=engine, **size).regret)
        return play.lower(key).compile().as_text()


def main() -> None:
    print(f"JAX {jax.__version__}")
    policies = jb.KLCUCB(), jb.Thompson(), jb.UCB1(), jb.ESCB()
    scanned = [(policy, arm_count, "scan") for arm_count in (5, 40) for policy in policies]
    for name, backend in (("T4", "cuda"), ("H100", "cuda"), ("H100", "xla")):
        gpu = create_absent_gpu(name)
        for policy, arm_count, engine in [*scanned, (jb.KLCUCB(), 5, "leap")]:
            began = time.process_time()
            program = compile_rollout(gpu, policy, arm_count, backend, engine)
            kernels, fusions = program.count('"__gpu$xla.gpu.ptx"'), len(re.findall(r" fusion\(", program))
            if kernels != (backend == "cuda"):
                raise SystemExit(f"{policy.name} has {kernels} kernels of ours under backend={backend!r}.")
            elapsed = time.process_time() - began
            print(f"{name} {backend} {policy.name} on {arm_count} arms, {engine}: {fusions} fusions, {elapsed:.1f} s")


if __name__ == "__main__":
    main()
