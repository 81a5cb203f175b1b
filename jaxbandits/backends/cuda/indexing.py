"""Reads and writes at positions that are known only at run time."""

import math
from collections.abc import Callable, Iterator, Sequence

from jax.extend.mlir.dialects import stablehlo

from jaxbandits.backends.cuda.code import Code
from jaxbandits.backends.cuda.positions import Index, Position, add, get_conditions
from jaxbandits.backends.cuda.program import Operation
from jaxbandits.backends.cuda.scalars import Literal
from jaxbandits.backends.cuda.tensors import Tensor

Region = Callable[[Sequence[str]], list[str]]
"""Writes the code of an operation's region for these scalars, and gives its results."""


def _clamped(code: Code, start: str, last: int) -> Position:
    """StableHLO moves a slice that sticks out back inside the array."""
    if last == 0 or isinstance(start, Literal):
        return min(max(int(getattr(start, "value", 0)), 0), last)
    return code.let("i32", f"clamped({start}, {last})")


def _starts(code: Code, starts: Sequence[Tensor], whole: Sequence[int], part: Sequence[int]) -> Index:
    return tuple(_clamped(code, start.at(()), a - b) for start, a, b in zip(starts, whole, part, strict=True))


def dynamic_slice(code: Code, operation: Operation, source: Tensor, *starts: Tensor) -> Tensor:
    source, (type,) = code.indexable(source), operation.types
    corner = _starts(code, starts, source.shape, type.shape)
    return code.view(type, lambda index: source.at(tuple(map(add, corner, index))), [source])


def _index_vector(indices: Tensor, batch: list[Position], vector_axis: int) -> list[str]:
    if vector_axis == len(indices.shape):
        return [indices.at(tuple(batch))]
    return [indices.at((*batch[:vector_axis], i, *batch[vector_axis:])) for i in range(indices.shape[vector_axis])]


def _offsets(
    rank: int, index: Index, window: list[int], dropped: list[int], batching: dict[int, int], vector_axis: int
) -> tuple[list[Position], list[Position]]:
    """For an entry of a gather's result or a scatter's updates: where it lies in its window, and which window."""
    batch = [position for axis, position in enumerate(index) if axis not in window]
    offsets: list[Position] = [0] * rank
    spanned = [axis for axis in range(rank) if axis not in dropped and axis not in batching]
    for axis, source in zip(spanned, window, strict=True):
        offsets[axis] = index[source]
    for axis, source in batching.items():
        offsets[axis] = batch[source - (source > vector_axis)]
    return offsets, batch


def gather(code: Code, operation: Operation, source: Tensor, indices: Tensor) -> Tensor:
    axes = stablehlo.GatherDimensionNumbers(operation.attributes["dimension_numbers"])
    batching = dict(zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True))
    source, sizes, vector_axis = code.indexable(source), operation.integers("slice_sizes"), axes.index_vector_dim

    def at(index: Index) -> list[str]:
        offsets, batch = _offsets(len(sizes), index, axes.offset_dims, axes.collapsed_slice_dims, batching, vector_axis)
        for axis, start in zip(axes.start_index_map, _index_vector(indices, batch, vector_axis), strict=True):
            offsets[axis] = add(offsets[axis], _clamped(code, start, source.shape[axis] - sizes[axis]))
        return [source.at(tuple(offsets))]

    return code.compute(operation.types, at)[0]


def _iterate_updates(code: Code, target: Tensor, shape: Sequence[int], window: Sequence[int]) -> Iterator[Index]:
    """The indices of the updates. Those in one window never collide, so threads can share them out in memory."""
    axis = code.get_striped_axis([shape[axis] for axis in window]) if target.buffer else None
    for index in code.iterate(shape, None if axis is None else window[axis]):
        if target.buffer:
            code.synchronize()
        yield index
    if target.buffer:
        code.synchronize()


def _make_writable(code: Code, target: Tensor, window_size: int) -> Tensor:
    """Registers take one update at a time, so a long window is written in memory."""
    return code.to_memory(target) if target.buffer is None and window_size > code.max_indexed else target


def dynamic_update_slice(code: Code, target: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    corner, target = _starts(code, starts, target.shape, update.shape), _make_writable(code, target, update.size)
    for index in _iterate_updates(code, target, update.shape, range(len(update.shape))):
        code.write(target, tuple(map(add, corner, index)), update.at(index), get_conditions(index))
    return code.refresh(target)


def scatter(
    code: Code, operation: Operation, targets: list[Tensor], indices: Tensor, updates: list[Tensor], combine: Region
) -> list[Tensor]:
    axes = stablehlo.ScatterDimensionNumbers(operation.attributes["scatter_dimension_numbers"])
    batching = dict(zip(axes.input_batching_dims, axes.scatter_indices_batching_dims, strict=True))
    shape, update_shape, vector_axis = targets[0].shape, updates[0].shape, axes.index_vector_dim
    window, dropped = axes.update_window_dims, axes.inserted_window_dims
    reach, _ = _offsets(len(shape), tuple(size - 1 for size in update_shape), window, dropped, batching, vector_axis)
    targets = [_make_writable(code, target, math.prod(update_shape[axis] for axis in window)) for target in targets]
    for index in _iterate_updates(code, targets[0], update_shape, window):
        offsets, batch = _offsets(len(shape), index, window, dropped, batching, vector_axis)
        conditions = get_conditions(index)
        starts = _index_vector(indices, batch, vector_axis)
        for axis, start in zip(axes.scattered_dims_to_operand_dims, starts, strict=True):
            # XLA drops the whole of a window that sticks out.
            last = shape[axis] - 1 - int(reach[axis])
            conditions.append(f"{start} >= 0 && {start} <= {last}")
            offsets[axis] = add(offsets[axis], _clamped(code, start, last))
        old = [code.read_for_update(target, tuple(offsets)) for target in targets]
        values = combine(old + [update.at(index) for update in updates])
        values = [code.let(target.element, value) for target, value in zip(targets, values, strict=True)]
        if targets[0].buffer:
            code.synchronize()
        for target, value in zip(targets, values, strict=True):
            code.write(target, tuple(offsets), value, conditions)
    return [code.refresh(target) for target in targets]
