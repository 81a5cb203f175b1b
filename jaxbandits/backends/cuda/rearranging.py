"""Operations that make or rearrange arrays without arithmetic."""

import math
from collections.abc import Callable

import numpy as np

from jaxbandits.backends.cuda.code import Code
from jaxbandits.backends.cuda.positions import Index, Position, Striped, add, count_slots, flatten, scale, unflatten
from jaxbandits.backends.cuda.program import Operation, Unsupported
from jaxbandits.backends.cuda.scalars import bits_of, c_type, dtype_of, literal, number_text
from jaxbandits.backends.cuda.tensors import Tensor

_MAX_IN_SOURCE = 100_000


def constant(code: Code, operation: Operation) -> Tensor:
    (type,), attribute = operation.types, operation.attributes["value"]
    size, element = math.prod(type.shape), type.element
    count = min(size, 1) if attribute.is_splat else size
    if count > _MAX_IN_SOURCE:
        raise Unsupported(f"a jitted function inside it holds a constant of {size:,} entries")
    if element == "i1":
        values = [attribute[number] for number in range(count)]
    else:
        values = np.array(attribute).astype(dtype_of(element)).ravel()[:count].tolist()
    if count == 1:
        return code.view(type, lambda _: literal(values[0], element), [])
    if code.fits_registers(type.shape) and code.get_striped_axis(type.shape) is None:
        return code.registers(type, [literal(value, element) for value in values])
    table, bits = code.name("table"), c_type(f"ui{bits_of(element)}")
    entries = ", ".join(f"({bits}){number_text(value, element)}" for value in values)
    code.lines.append(f"static const {bits} {table}[] = {{{entries}}};")

    def at(index: Index) -> str:
        flat = flatten(index, type.shape)
        if isinstance(flat, int):
            return literal(values[flat], element)
        return code.let(element, f"as<{c_type(element)}>({table}[{flat}])")

    return Tensor(type, at)


def iota(code: Code, operation: Operation) -> Tensor:
    (type,), axis = operation.types, operation.integer("iota_dimension")

    def at(index: Index) -> str:
        position = index[axis]
        return literal(position, type.element) if isinstance(position, int) else code.let(type.element, position)

    return code.view(type, at, [])


def _rearranged(code: Code, operation: Operation, source: Tensor, origin: Callable[[Index], Index]) -> Tensor:
    return code.view(operation.types[0], lambda index: source.at(origin(index)), [source])


def reshape(code: Code, operation: Operation, source: Tensor) -> Tensor:
    (type,) = operation.types
    if source.buffer and not code.fits_registers(type.shape):
        return code.in_buffer(type, source.buffer)
    old_sizes, new_sizes = ([size for size in shape if size != 1] for shape in (source.shape, type.shape))

    def origin(index: Index) -> Index:
        # Axes of one entry are left out, which spares the arithmetic and keeps a striped position in its thread.
        kept = tuple(position for position, size in zip(index, type.shape, strict=True) if size != 1)
        positions = iter(kept if old_sizes == new_sizes else unflatten(flatten(kept, new_sizes), old_sizes))
        return tuple(0 if size == 1 else next(positions) for size in source.shape)

    return _rearranged(code, operation, source, origin)


def transpose(code: Code, operation: Operation, source: Tensor) -> Tensor:
    inverse = np.argsort(operation.integers("permutation"))
    return _rearranged(code, operation, source, lambda index: tuple(index[axis] for axis in inverse))


def reverse(code: Code, operation: Operation, source: Tensor) -> Tensor:
    axes = operation.integers("dimensions")

    def origin(index: Index) -> Index:
        return tuple(add(source.shape[axis] - 1, scale(i, -1)) if axis in axes else i for axis, i in enumerate(index))

    return _rearranged(code, operation, source, origin)


def static_slice(code: Code, operation: Operation, source: Tensor) -> Tensor:
    starts, strides = operation.integers("start_indices"), operation.integers("strides")
    return _rearranged(code, operation, source, lambda index: tuple(map(add, starts, map(scale, index, strides))))


def broadcast(code: Code, operation: Operation, source: Tensor) -> Tensor:
    axes = operation.integers("broadcast_dimensions")
    if math.prod(operation.types[0].shape) > source.size:
        code.store(source)

    def origin(index: Index) -> Index:
        return tuple(index[axis] if size > 1 else 0 for axis, size in zip(axes, source.shape, strict=True))

    return _rearranged(code, operation, source, origin)


def read_padded(code: Code, source: Tensor, index: Index, low: list[int], gaps: list[int], fill: str) -> str:
    """An entry of the source with `low` fills before it, and `gaps` between its entries, along each axis."""
    inner: list[Position] = []
    conditions = []
    for position, before, gap, size in zip(index, low, gaps, source.shape, strict=True):
        offset, step = add(position, -before), gap + 1
        if size == 0 or (isinstance(offset, int) and (offset % step or not 0 <= offset < size * step)):
            return fill
        if isinstance(offset, int):
            inner.append(offset // step)
            continue
        conditions.append(f"{offset} >= 0 && {offset} < {size * step} && {offset} % {step} == 0")
        text = f"clamped({offset} / {step}, {size - 1})"
        if isinstance(offset, Striped) and step == 1:
            slot, last_slot = offset.slot, count_slots(size) - 1
            if isinstance(slot, int) and not 0 <= slot <= last_slot:
                return fill
            # `unflatten` computes a row from the slot, so that must be in range too.
            text = Striped(text, slot if isinstance(slot, int) else f"clamped({slot}, {last_slot})")
        inner.append(text)
    value = source.at(tuple(inner))
    return code.let(source.element, f"{' && '.join(conditions)} ? {value} : {fill}") if conditions else value


def pad(code: Code, operation: Operation, source: Tensor, fill: Tensor) -> Tensor:
    low, gaps = operation.integers("edge_padding_low"), operation.integers("interior_padding")
    return code.view(operation.types[0], lambda i: read_padded(code, source, i, low, gaps, fill.at(())), [source])


def concatenate(code: Code, operation: Operation, *parts: Tensor) -> Tensor:
    (type,), axis = operation.types, operation.integer("dimension")

    def at(index: Index) -> str:
        found, low = literal(0, type.element), [0] * len(index)
        for part in parts:
            found = read_padded(code, part, index, low, [0] * len(index), found)
            low[axis] += part.shape[axis]
        return found

    return code.view(type, at, parts)


def bitcast(code: Code, operation: Operation, source: Tensor) -> Tensor:
    """A wider type gathers its bits from the last axis, lowest first, and a narrower one spreads them there."""
    (type,) = operation.types
    old, new = bits_of(source.element), bits_of(type.element)

    def bits(index: Index) -> str:
        return f"(unsigned long long)as<{c_type(f'ui{old}')}>({source.at(index)})"

    def at(index: Index) -> str:
        if new == old:
            return code.let(type.element, f"as<{c_type(type.element)}>({source.at(index)})")
        if new < old:
            word = f"{bits(index[:-1])} >> {scale(index[-1], new)}"
        else:
            word = " | ".join(f"{bits((*index, part))} << {part * old}" for part in range(new // old))
        return code.let(type.element, f"as<{c_type(type.element)}>(({c_type(f'ui{new}')})({word}))")

    return code.map(type, at, [source])


def dimension_size(code: Code, operation: Operation, source: Tensor) -> Tensor:
    (type,), size = operation.types, source.type.shape[operation.integer("dimension")]
    return code.view(type, lambda _: literal(size, type.element), [])


REARRANGEMENTS: dict[str, Callable[..., Tensor]] = {
    "bitcast_convert": bitcast,
    "broadcast_in_dim": broadcast,
    "concatenate": concatenate,
    "constant": constant,
    "get_dimension_size": dimension_size,
    "iota": iota,
    "pad": pad,
    "reshape": reshape,
    "reverse": reverse,
    "slice": static_slice,
    "transpose": transpose,
}
