"""Operations that combine many entries: reductions, running sums and products."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from jax.extend.mlir.dialects import stablehlo

from jaxbandits.backends.cuda.code import Code, Shape
from jaxbandits.backends.cuda.indexing import Region
from jaxbandits.backends.cuda.positions import WARP_SIZE, Index, Striped, add, get_conditions, replace_axis, scale
from jaxbandits.backends.cuda.program import Operation, Type, Unsupported
from jaxbandits.backends.cuda.rearranging import read_padded
from jaxbandits.backends.cuda.scalars import arithmetic, literal
from jaxbandits.backends.cuda.tensors import Tensor
from jaxbandits.backends.cuda.warp import WarpCode

# Beyond this many reads in one thread, plain XLA is quicker.
_MAX_WINDOW_READS = 2**16
# About the instructions in which a warp combines its threads' totals.
_EXCHANGE_COST = 12

Terms = Callable[[Index, Index], list[str]]
"""From the index of a result and that of one of its terms, the term."""


def _accumulate(
    code: Code, starts: Sequence[Tensor], shape: Shape, axis: int | None, terms: Terms, outer: Index, combine: Region
) -> list[str]:
    """Combine the terms of one result. With an `axis`, each thread takes only its own terms along that."""
    is_striped = axis is not None or any(isinstance(position, Striped) for position in outer)
    totals = [code.variable(start.element, start.at(()), is_striped=is_striped) for start in starts]
    for index in code.iterate(shape, axis):
        values, has_term = combine(totals + terms(outer, index)), " && ".join(get_conditions(index))
        if has_term:
            values = [f"{has_term} ? {value} : {total}" for value, total in zip(values, totals, strict=True)]
        fresh = [code.let(start.element, value) for start, value in zip(starts, values, strict=True)]
        code.lines += [f"{total} = {value};" for total, value in zip(totals, fresh, strict=True)]
    return totals


def _fold(
    code: Code,
    types: Sequence[Type],
    starts: Sequence[Tensor],
    shape: Shape,
    terms: Terms,
    combine: Region,
    operation_name: str | None,
) -> list[Tensor]:
    """Results that each combine an array of terms of this `shape`. Threads share out the terms, or the results."""
    result_shape, axis = types[0].shape, code.get_striped_axis(shape)
    by_terms = math.prod(result_shape) * (math.prod(code.get_local_shape(shape)) + _EXCHANGE_COST)
    by_results = 2 * math.prod(code.get_local_shape(result_shape)) * math.prod(shape)
    unrolled = code.is_unrolled((*result_shape, *shape))
    if axis is None or by_results < by_terms:
        return code.compute(
            types, lambda outer: _accumulate(code, starts, shape, None, terms, outer, combine), unrolled=unrolled
        )
    assert isinstance(code, WarpCode)
    targets, elements = [code.create_blank(type) for type in types], [type.element for type in types]
    if targets[0].buffer:
        code.synchronize()
    for outer in code.iterate(result_shape, None, None if unrolled else 1):
        totals = _accumulate(code, starts, shape, axis, terms, outer, combine)
        totals = code.reduce_threads(elements, totals, min(shape[axis], WARP_SIZE), combine, operation_name)
        for target, total in zip(targets, totals, strict=True):
            code.write(target, outer, total)
    if targets[0].buffer:
        code.synchronize()
    return [code.refresh(target) for target in targets]


def _merge(axes: Sequence[int], positions: Index) -> Index:
    """The index that has these positions on these axes."""
    return tuple(positions[number] for number in np.argsort(axes))


def reduce(code: Code, operation: Operation, combine: Region, *operands: Tensor) -> list[Tensor]:
    arrays, starts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    shape, reduced = arrays[0].shape, operation.integers("dimensions")
    axes = [axis for axis in range(len(shape)) if axis not in reduced] + reduced
    region = operation.regions[0]
    first = region.operations[0]
    is_plain = sorted(first.operands) == sorted(region.arguments) and first.results == region.returned

    def terms(outer: Index, inner: Index) -> list[str]:
        return [array.at(_merge(axes, outer + inner)) for array in arrays]

    reduced_shape = [shape[axis] for axis in reduced]
    return _fold(code, operation.types, starts, reduced_shape, terms, combine, first.name if is_plain else None)


def _scan(
    code: Code, arrays: Sequence[Tensor], starts: Sequence[Tensor], axis: int, reverse: bool, combine: Region
) -> list[Tensor]:
    """Running totals in a logarithmic number of passes, each of which doubles the reach (Hillis and Steele, 1986)."""
    zeros = [0] * len(arrays[0].shape)

    def extend(arrays: Sequence[Tensor], distance: int) -> list[Tensor]:
        low = list(replace_axis(zeros, axis, -distance if reverse else distance))

        def at(index: Index) -> list[str]:
            near = [array.at(index) for array in arrays]
            far = [read_padded(code, x, index, low, zeros, fill.at(())) for x, fill in zip(arrays, starts, strict=True)]
            return combine(near + far if reverse else far + near)

        return code.compute([array.type for array in arrays], at)

    for step in range((arrays[0].shape[axis] - 1).bit_length()):
        arrays = extend(arrays, 1 << step)
    return list(arrays)


def reduce_window(code: Code, operation: Operation, combine: Region, *operands: Tensor) -> list[Tensor]:
    arrays, starts = [code.store(x) for x in operands[: len(operands) // 2]], operands[len(operands) // 2 :]
    window, shape = operation.integers("window_dimensions"), operation.types[0].shape
    ones = [1] * len(window)
    strides, spacings = operation.integers("window_strides", ones), operation.integers("window_dilations", ones)
    gaps = [dilation - 1 for dilation in operation.integers("base_dilations", ones)]
    padding = np.array(operation.attributes["padding"]) if "padding" in operation.attributes else 0
    low = np.broadcast_to(padding, (len(window), 2))[:, 0].tolist()

    length = math.prod(window)
    if length > 1 and strides == spacings == ones and not any(gaps) and shape == arrays[0].shape:
        axis = int(np.argmax(window))
        is_running = window[axis] == length == shape[axis] and sum(map(abs, low)) == low[axis] in (0, length - 1)
        if is_running and (length > code.max_indexed or code.get_striped_axis(shape) == axis):
            return _scan(code, arrays, starts, axis, low[axis] == 0, combine)
    if length * math.prod(code.get_local_shape(shape)) > _MAX_WINDOW_READS:
        raise Unsupported(f"it reduces windows of {length:,} entries at {math.prod(shape):,} positions")

    def terms(outer: Index, inner: Index) -> list[str]:
        index = tuple(map(add, map(scale, outer, strides), map(scale, inner, spacings)))
        return [read_padded(code, x, index, low, gaps, fill.at(())) for x, fill in zip(arrays, starts, strict=True)]

    return code.compute(operation.types, lambda outer: _accumulate(code, starts, window, None, terms, outer, combine))


def dot_general(code: Code, operation: Operation, left: Tensor, right: Tensor) -> Tensor:
    axes = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
    element, batch = operation.types[0].element, len(axes.lhs_batching_dimensions)
    left, right = code.store(left), code.store(right)

    def order(array: Tensor, batching: list[int], contracting: list[int]) -> list[int]:
        free = [axis for axis in range(len(array.shape)) if axis not in batching + contracting]
        return batching + free + contracting

    left_axes = order(left, axes.lhs_batching_dimensions, axes.lhs_contracting_dimensions)
    right_axes = order(right, axes.rhs_batching_dimensions, axes.rhs_contracting_dimensions)
    summed = [left.shape[axis] for axis in axes.lhs_contracting_dimensions]
    split = len(left.shape) - len(summed)

    def multiply(outer: Index, inner: Index) -> list[str]:
        first = code.let(element, left.at(_merge(left_axes, outer[:split] + inner)))
        second = code.let(element, right.at(_merge(right_axes, outer[:batch] + outer[split:] + inner)))
        return [code.let(element, arithmetic("multiply", element).format(first, second))]

    def add_pair(pair: Sequence[str]) -> list[str]:
        return [code.let(element, arithmetic("add", element).format(*pair))]

    zero = code.scalar(element, literal(0, element))
    return _fold(code, operation.types, [zero], summed, multiply, add_pair, "add")[0]
