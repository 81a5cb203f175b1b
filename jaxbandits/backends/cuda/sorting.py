"""Stable sorts: by insertion in one thread's own arrays, and by a bitonic network that a warp shares."""

from collections.abc import Sequence

from jaxbandits.backends.cuda.code import Code
from jaxbandits.backends.cuda.indexing import Region
from jaxbandits.backends.cuda.positions import Index, flatten, get_conditions, replace_axis
from jaxbandits.backends.cuda.program import Operation, Type, Unsupported
from jaxbandits.backends.cuda.scalars import c_type
from jaxbandits.backends.cuda.tensors import Tensor

# Plain XLA is left the sorts of more entries than this for each thread of a run.
_MAX_SORTED = 256
# An insertion sort of up to this many entries is unrolled, which keeps it in registers.
_MAX_UNROLLED = 16


def sort(code: Code, operation: Operation, precedes: Region, *arrays: Tensor) -> list[Tensor]:
    shape, size = arrays[0].shape, arrays[0].size
    is_striped = code.get_striped_axis(shape) is not None
    if size > _MAX_SORTED * (code.threads_per_run if is_striped else 1):
        raise Unsupported(f"it sorts {size:,} entries")
    method = _sort_by_network if is_striped else _sort_by_insertion
    return method(code, operation.integer("dimension") % len(shape), precedes, arrays)


def _compare(code: Code, precedes: Region, first: Sequence[str], second: Sequence[str]) -> str:
    return code.let("i1", precedes([text for pair in zip(first, second, strict=True) for text in pair])[0])


def _sort_by_insertion(code: Code, axis: int, precedes: Region, arrays: Sequence[Tensor]) -> list[Tensor]:
    shape, size = arrays[0].shape, arrays[0].size
    names = [code.name("sorted") for _ in arrays]

    def format_entries(index: Index) -> list[str]:
        return [f"{name}[{flatten(index, shape)}]" for name in names]

    code.lines += [f"{c_type(x.element)} {name}[{max(size, 1)}];" for x, name in zip(arrays, names, strict=True)]
    for index in code.iterate(shape, None):
        values = [array.at(index) for array in arrays]
        code.lines += [f"{entry} = {value};" for entry, value in zip(format_entries(index), values, strict=True)]
    unroll = "#pragma unroll\n" if shape[axis] <= _MAX_UNROLLED else "#pragma unroll 1\n"
    for row in code.iterate(replace_axis(shape, axis, 1), None):
        with (
            code.block(f"{unroll}for (int end = 1; end < {shape[axis]}; end++)"),
            code.block(f"{unroll}for (int next = end; next > 0; next--)"),
        ):
            later, earlier = (format_entries(replace_axis(row, axis, position)) for position in ("next", "(next - 1)"))
            swap = _compare(code, precedes, later, earlier)
            for array, first, second in zip(arrays, later, earlier, strict=True):
                held = code.let(array.element, first)
                code.lines += [f"{first} = {swap} ? {second} : {held};", f"{second} = {swap} ? {held} : {second};"]

    def get_result(number: int) -> Tensor:
        array = arrays[number]
        return code.view(array.type, lambda index: code.let(array.element, format_entries(index)[number]), [])

    return [get_result(number) for number in range(len(arrays))]


def _sort_by_network(code: Code, axis: int, precedes: Region, arrays: Sequence[Tensor]) -> list[Tensor]:
    """Every comparison puts the lesser entry first, so those with an entry past the end can be left out."""
    shape, length = arrays[0].shape, arrays[0].shape[axis]
    origins = Tensor(Type(shape, "i32"), lambda index: str(index[axis]))
    targets = [code.to_memory(array) for array in (*arrays, origins)]
    padded_length = 1 << (length - 1).bit_length()
    pair_shape = replace_axis(shape, axis, padded_length // 2)
    span, gap = code.name("i"), code.name("i")
    with (
        code.block(f"#pragma unroll 1\nfor (int {span} = 2; {span} <= {padded_length}; {span} *= 2)"),
        code.block(f"#pragma unroll 1\nfor (int {gap} = {span} / 2; {gap} > 0; {gap} /= 2)"),
    ):
        for index in code.iterate(pair_shape, code.get_striped_axis(shape), 2):
            low = code.let("i32", f"2 * {index[axis]} - ({index[axis]} & ({gap} - 1))")
            high = code.let("i32", f"{low} ^ (2 * {gap} == {span} ? {span} - 1 : {gap})")
            indices = [replace_axis(index, axis, f"minimum({position}, {length - 1})") for position in (low, high)]
            earlier, later = ([target.at(index) for target in targets] for index in indices)
            is_less = _compare(code, precedes, later[:-1], earlier[:-1])
            is_greater = _compare(code, precedes, earlier[:-1], later[:-1])
            swap = code.let("i1", f"{is_less} | (!{is_greater} & ({later[-1]} < {earlier[-1]}))")
            conditions = [*get_conditions(index), f"{high} < {length}", swap]
            for target, first, second in zip(targets, earlier, later, strict=True):
                code.write(target, indices[0], second, conditions)
                code.write(target, indices[1], first, conditions)
        code.synchronize()
    return targets[:-1]
