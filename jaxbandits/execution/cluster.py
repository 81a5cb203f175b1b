"""Share a job between the processes of `jax.distributed`, which meet only before and after it."""

import ctypes
import importlib.metadata
import importlib.util
import io
import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbandits.execution.job import Job
from jaxbandits.execution.pieces import Piece
from jaxbandits.execution.specification import differences, specification
from jaxbandits.execution.tiles import Tile

# Where a launcher puts the number of processes, this one's number, and its number on its host.
_OPEN_MPI = "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"
_MPICH_AND_INTEL_MPI = "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"
_BY_HAND = "--coordinator HOST:PORT, with the host of process 0 and a free port"
_DEVICE_IDS_VARIABLE = "JAX_LOCAL_DEVICE_IDS"

_gather_counter = itertools.count()


def join(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """Start `jax.distributed`, with what is not given taken from the launcher, and select this process's GPUs."""
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise ValueError(f"The coordinator is {coordinator!r}; give {_BY_HAND}.")
    _initialize_distributed(coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS"), processes, process)
    _select_gpus()


def _initialize_distributed(coordinator: str | None, process_count: int | None, process_index: int | None) -> None:
    launcher = next((names for names in (_OPEN_MPI, _MPICH_AND_INTEL_MPI) if set(names) <= set(os.environ)), None)
    # JAX detects SLURM, and Open MPI before version 5. It needs mpi4py for Open MPI 5 even if every argument is given.
    # Inside a SLURM job, it would mistake the one daemon that another MPI starts on each host for the tasks.
    if launcher is None or "OMPI_MCA_orte_hnp_uri" in os.environ:
        try:
            jax.distributed.initialize(coordinator, process_count, process_index)
        except ValueError as error:
            raise ValueError(
                f"Could not join the other processes: {error} Start them with srun or mpirun, "
                f"or give --processes, --process and {_BY_HAND}."
            ) from None
    elif coordinator:
        size, rank, local_rank = (int(os.environ[name]) for name in launcher)
        jax.distributed.initialize(
            coordinator,
            size if process_count is None else process_count,
            rank if process_index is None else process_index,
            # This is JAX's default under the launchers that it detects. `_select_gpus` replaces it for CUDA.
            local_device_ids=None if os.environ.get(_DEVICE_IDS_VARIABLE) else [local_rank],
            cluster_detection_method="deactivate",
        )
    elif importlib.util.find_spec("mpi4py"):
        jax.distributed.initialize(None, process_count, process_index, cluster_detection_method="mpi4py")
    else:
        raise ValueError(f"This MPI does not say where process 0 is. Install mpi4py, or add {_BY_HAND}.")


def _is_cuda_enabled() -> bool:
    """Whether JAX has a CUDA plug-in that `JAX_PLATFORMS` permits. Asking for devices would initialise the plug-in."""
    platforms = (jax.config.jax_platforms or "cuda").split(",")  # pyright: ignore[reportAttributeAccessIssue]
    plugins = importlib.metadata.entry_points(group="jax_plugins").names
    return not {"cuda", "gpu"}.isdisjoint(platforms) and any("cuda" in name for name in plugins)


def _list_gpu_uuids() -> list[str]:
    """The UUIDs of the GPUs that `CUDA_VISIBLE_DEVICES` and control groups leave visible, by device index.

    The driver calls create no context, so they allocate nothing on the GPUs of other processes.
    """
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, buffer = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    # Every call returns 0 on success. `cuInit` fails if no GPU is visible.
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    uuids = []
    for index in range(count.value):
        if status := driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid_v2(buffer, device):
            raise OSError(f"The CUDA driver returned error {status} for GPU {index}; set {_DEVICE_IDS_VARIABLE}.")
        uuids.append(buffer.raw.hex())
    return uuids


def _assign_gpus(visible_uuids: list[list[str]]) -> list[list[int]]:
    """Each process's device indices, given the GPUs that each can see. Every GPU goes to exactly one process."""
    candidates: dict[str, list[int]] = {}
    for process_index, uuids in enumerate(visible_uuids):
        for uuid in uuids:
            candidates.setdefault(uuid, []).append(process_index)
    assigned: list[list[int]] = [[] for _ in visible_uuids]
    for uuid in sorted(candidates, key=lambda uuid: len(candidates[uuid])):
        owner = min(candidates[uuid], key=lambda process_index: len(assigned[process_index]))
        assigned[owner].append(visible_uuids[owner].index(uuid))
    for process_index, uuids in enumerate(visible_uuids):
        if uuids and not assigned[process_index]:
            raise ValueError(
                f"Process {process_index} has no GPU: other processes use all {len(uuids)} that it can see. "
                "Start at most one process for each GPU, or set JAX_PLATFORMS=cpu."
            )
    return [sorted(indices) for indices in assigned]


def _select_gpus() -> None:
    """Use every visible GPU, divided evenly with the other processes that see it.

    Under a launcher JAX keeps only the device whose index is the local rank. That idles GPUs if a task has several, and
    selects none if each task sees only its own. Indices differ between tasks, so the processes compare UUIDs.
    """
    from jax._src.distributed import global_state

    is_automatic = not os.environ.get(_DEVICE_IDS_VARIABLE) and _is_cuda_enabled()
    messages = _gather_strings(json.dumps(_list_gpu_uuids() if is_automatic else []))
    if indices := _assign_gpus([json.loads(message) for message in messages])[global_state.process_id]:
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, indices)))


def _gather_strings(message: str) -> list[str]:
    """Every process's `message`, through the coordinator's key-value store. It has no timeout and uses no device.

    JAX has no public name for the store. If a process dies, the coordinator ends the others.
    """
    from jax._src.distributed import global_state

    store: Any = global_state.client
    prefix = f"jaxbandits/gather-{next(_gather_counter)}/"
    store.key_value_set(f"{prefix}{global_state.process_id}", message)
    # Unlike the store's own barrier, a sleep lets Ctrl-C through.
    delay = 0.001
    while len(entries := dict(store.key_value_dir_get(prefix))) < global_state.num_processes:
        time.sleep(delay)
        delay = min(2 * delay, 1)
    return [entries[f"{prefix}{index}"] for index in range(global_state.num_processes)]


def wait_for_all() -> None:
    """Return once every process has called this, however long that takes. A collective times out after 30 minutes."""
    if jax.process_count() > 1:
        _gather_strings("ready")


def _gather_arrays(row: np.ndarray) -> np.ndarray:
    """Every process's `row`, stacked. Unlike JAX's `process_allgather`, it allows unequal device counts."""
    mesh = Mesh([jax.local_devices(index)[0] for index in range(jax.process_count())], ("processes",))
    rows = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("processes")), row[None])
    return np.asarray(jax.device_put(rows, NamedSharding(mesh, PartitionSpec())))


def _exchange(data: bytes) -> list[bytes]:
    """Every process's bytes. Bytes pass through JAX unchanged, where float64 would be rounded."""
    lengths = _gather_arrays(np.array(len(data), np.int32))
    rows = _gather_arrays(np.frombuffer(data.ljust(max(lengths.max(), 1), b"\0"), np.uint8))
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def first_process_decides(decide: Callable[[], Any]) -> Any:
    """What `decide` returns in process 0, which must suit JSON. If it raises, every process does."""
    if jax.process_count() == 1:
        return decide()
    try:
        outcome = {"value": decide() if jax.process_index() == 0 else None}
    except (OSError, ValueError) as error:
        outcome = {"error": str(error)}
    wait_for_all()
    outcome = json.loads(_exchange(json.dumps(outcome).encode())[0])
    if "error" in outcome:
        raise ValueError(outcome["error"])
    return outcome["value"]


def agree(job: Job) -> None:
    """Check that all processes have the same job, and give them the first one's tile widths."""
    ours = specification(job)
    wait_for_all()
    for process, theirs in enumerate(_exchange(ours.encode())):
        if changed := differences(ours, theirs.decode()):
            raise ValueError(f"Process {process} was given another experiment, which differs in: {changed}.")
    widths = first_process_decides(lambda: [group.width for group in job.groups])
    # A process uses all its devices only if their count divides the width.
    multiple = math.lcm(*map(int, _gather_strings(str(len(job.devices)))))
    for group, width in zip(job.groups, widths, strict=True):
        group.width = max(width // multiple, 1) * multiple


def own_tiles(job: Job) -> Iterator[Tile]:
    """The processes take the tiles in turn."""
    return itertools.islice(job.tiles(), jax.process_index(), None, jax.process_count())


def all_pieces(job: Job, own: list[Piece]) -> Iterator[tuple[Tile, Piece]]:
    """Every tile's piece, in order, from those of `own_tiles` in each process."""
    count = jax.process_count()
    wait_for_all()
    own.reverse()
    todo = job.tiles()
    while turn := list(itertools.islice(todo, count)):
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **(own.pop() if own else {}))
        for tile, data in zip(turn, _exchange(file.getvalue()), strict=False):
            yield tile, dict(np.load(io.BytesIO(data)))
