"""Call functions of one run on a thread or a warp for each run, as one step of an XLA program."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.backends.batch import open_closure
from jaxbandits.backends.choice import Layout
from jaxbandits.backends.cuda.code import Code
from jaxbandits.backends.cuda.nvrtc import compile_source
from jaxbandits.backends.cuda.program import Program, Unsupported
from jaxbandits.backends.cuda.rules import THREAD_RULES, WARP_RULES
from jaxbandits.backends.cuda.source import KERNEL, THREADS, Function, kernel_source, translate
from jaxbandits.backends.cuda.warp import WarpCode
from jaxbandits.numerics.keys import is_key

# A kernel's arguments take at most 4 KB.
_MAX_ARGUMENTS = 512
# Each layout's writer of C, its rules, and the axis of its arrays that holds the lanes.
_LAYOUTS = {"thread": (Code, THREAD_RULES, -1), "warp": (WarpCode, WARP_RULES, 0)}


class Task(NamedTuple):
    """`function(shared, per_lane)` for each lane. `per_lane` and the results have the lanes on their last axis."""

    function: Callable[[Any, Any], Any]
    shared: Any
    per_lane: Any
    layout: Layout = "thread"


class _Call(NamedTuple):
    function: Function
    lanes: int
    inputs: list[Array]
    results: Any
    """One lane's shapes and types."""
    lane_axis: int


def _as_numbers(array: Any) -> Any:
    """A kernel sees a key as its words, which go first so that the lanes stay last."""
    return jnp.moveaxis(jax.random.key_data(array), -1, 0) if is_key(array) else array


def _like(example: Any, numbers: Array) -> Array:
    return jax.random.wrap_key_data(jnp.moveaxis(numbers, 0, -1), dtype=example.dtype) if is_key(example) else numbers


def _prepare(task: Task) -> _Call:
    create_code, rules, lane_axis = _LAYOUTS[task.layout]

    def shape_of(array: Any, *, per_lane: bool) -> jax.ShapeDtypeStruct:
        shape = jax.typeof(array).shape
        return jax.ShapeDtypeStruct(shape[:-1] if per_lane else shape, jax.typeof(array).dtype)

    shared_shapes = jax.tree.map(lambda x: shape_of(x, per_lane=False), task.shared)
    per_lane_shapes = jax.tree.map(lambda x: shape_of(x, per_lane=True), task.per_lane)
    with rules.in_use():
        # Tables that the function closes over become arguments, and stay out of the source.
        function, constants = open_closure(task.function, shared_shapes, per_lane_shapes)
    arrays, structure = jax.tree.flatten((constants, task.shared, task.per_lane))
    first_per_lane = len(arrays) - len(jax.tree.leaves(task.per_lane))
    per_lane = [number >= first_per_lane for number in range(len(arrays))]
    results = []

    def on_numbers(*numbers: Array) -> list[Array]:
        returned = function(*structure.unflatten(map(_like, arrays, numbers)))
        results.append(jax.tree.map(lambda x: shape_of(x, per_lane=False), returned))
        return [_as_numbers(x) for x in jax.tree.leaves(returned)]

    arrays = [jnp.asarray(array) for array in arrays]
    inputs = [_as_numbers(array) for array in arrays]
    program = Program(
        on_numbers, [shape_of(x, per_lane=is_per_lane) for x, is_per_lane in zip(inputs, per_lane, strict=True)]
    )
    inputs = [
        jnp.moveaxis(x, -1, lane_axis) if is_per_lane else x for x, is_per_lane in zip(inputs, per_lane, strict=True)
    ]
    return _Call(translate(program, per_lane, create_code()), arrays[-1].shape[-1], inputs, results[0], lane_axis)


def launch(source: str, architecture: int, blocks: int, inputs: list[Array], outputs: list[Any]) -> Sequence[Array]:
    """Have XLA launch the kernel on its stream. Unlike a callback, this can be exported."""
    ptx = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], compile_source(source, architecture))
    indices = list(range(len(inputs), len(inputs) + len(outputs)))
    settings = (
        f'{{name = "{KERNEL}", kernel_type = "ptx", kernel_data = "{ptx.decode()}", '
        f"grid_x = {blocks}, grid_y = 1, grid_z = 1, block_x = {THREADS}, block_y = 1, block_z = 1, "
        f"shared_mem_bytes = 0, output_indices = {indices}}}"
    )
    call = jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx",
        outputs,
        custom_call_api_version=2,
        legacy_backend_config=settings,
        vmap_method="sequential",
    )
    return call(*inputs)


def _run_together(calls: list[_Call], architecture: int) -> list[Any]:
    if 1 + sum(len(call.function.parameters) for call in calls) > _MAX_ARGUMENTS:
        if len(calls) == 1:
            raise Unsupported(f"its constants and state are in over {_MAX_ARGUMENTS} arrays")
        half = len(calls) // 2
        return _run_together(calls[:half], architecture) + _run_together(calls[half:], architecture)
    inputs, outputs = [jnp.asarray(np.array([call.lanes for call in calls], np.int32))], []
    for call in calls:
        inputs += call.inputs
        for result in jax.tree.leaves(call.results):
            numbers = jax.eval_shape(_as_numbers, result) if is_key(result) else result
            shape = (*numbers.shape, call.lanes) if call.lane_axis else (call.lanes, *numbers.shape)
            outputs.append(jax.ShapeDtypeStruct(shape, numbers.dtype))
        outputs.append(jax.ShapeDtypeStruct((call.function.scratch, call.lanes), np.uint8))
    blocks = sum(-(-call.lanes // call.function.lanes_per_block) for call in calls)
    returned = iter(launch(kernel_source([call.function for call in calls]), architecture, blocks, inputs, outputs))
    results = []
    for call in calls:
        examples, structure = jax.tree.flatten(call.results)
        results.append(
            structure.unflatten(_like(x, jnp.moveaxis(next(returned), call.lane_axis, -1)) for x in examples)
        )
        next(returned)
    return results


def run_in_threads(tasks: Sequence[Task], architecture: int) -> list[Any]:
    """Each task's results, from one launch if their arguments fit in one."""
    return _run_together([_prepare(task) for task in tasks], architecture)
