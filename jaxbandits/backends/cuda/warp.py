"""The C of a device function in which a warp plays a run.

One long axis of each array is striped: thread t holds its positions t, t + 32, and so on. Scalars and short arrays
are repeated in every thread, so the threads never diverge, and all of them reach each shuffle.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from jaxbandits.backends.cuda.code import NAME, Code, Entry, Shape, format_guard
from jaxbandits.backends.cuda.positions import WARP_SIZE, Index, Position, Striped, get_conditions, replace_axis
from jaxbandits.backends.cuda.program import Type
from jaxbandits.backends.cuda.tensors import Buffer, Tensor

# An axis as short as a key's words costs less to repeat in every thread than to shuffle.
_MAX_REPEATED = 4
# A matrix whose axes are shorter than a warp stays in registers. Of another array, a thread holds up to this many.
_MAX_SLOTS = 16
# Inside a loop over entries, a read that would select among more registers than this goes through memory.
_MAX_SELECTS = 4

_SINGLE_INSTRUCTIONS = {
    **{(name, "i1"): "warp_any" for name in ("or", "maximum", "add")},
    **{(name, "i1"): "warp_all" for name in ("and", "minimum", "multiply")},
    **{("add", element): "warp_sum" for element in ("i32", "ui32")},
    **{(name, element): f"warp_{name}" for name in ("maximum", "minimum") for element in ("i32", "ui32", "f32")},
}


class WarpCode(Code):
    threads_per_run = WARP_SIZE
    stride = "1"
    shared_bytes = 12 * 1024
    max_unrolled = max_indexed = WARP_SIZE

    def __init__(self) -> None:
        super().__init__()
        self._varying = {"thread"}
        """The names whose values may differ between the threads."""
        self._entry_loops = 0

    def get_striped_axis(self, shape: Shape) -> int | None:
        """The last axis that fills a warp, so that accesses coalesce, or else the longest."""
        if max(shape, default=0) <= _MAX_REPEATED or 0 in shape:
            return None
        return max(range(len(shape)), key=lambda axis: (min(shape[axis], WARP_SIZE), axis))

    def fits_registers(self, shape: Shape) -> bool:
        limit = self.max_indexed if max(shape, default=0) < WARP_SIZE else _MAX_SLOTS
        return math.prod(self.get_local_shape(shape)) <= limit

    def is_unrolled(self, shape: Shape) -> bool:
        return self.fits_registers(shape)

    def synchronize(self) -> None:
        self.lines.append("synchronize();")

    def _is_varying(self, position: Position) -> bool:
        return isinstance(position, str) and not self._varying.isdisjoint(NAME.findall(position))

    def variable(self, element: str, expression: str, *, is_striped: bool = False) -> str:
        name = super().variable(element, expression)
        if is_striped or self._is_varying(expression):
            self._varying.add(name)
        return name

    def _let_uniform(self, element: str, expression: str) -> str:
        """A name for the result of an exchange that gives every thread the same value."""
        return super().variable(element, expression)

    @contextlib.contextmanager
    def _loop(self, header: str) -> Iterator[None]:
        self._entry_loops += 1
        with self.block(f"#pragma unroll 1\n{header}"):
            yield
        self._entry_loops -= 1

    def in_buffer(self, type: Type, buffer: Buffer) -> Tensor:
        if self.get_striped_axis(type.shape) is None:
            return super().in_buffer(type, buffer)
        # `let` would load all of a table's entries before the time loop, and hold a register for each.
        return Tensor(type, lambda i: self.variable(type.element, self._access(buffer, type.shape, i)), buffer=buffer)

    def load_input(self, tensor: Tensor) -> Tensor:
        is_short = math.prod(self.get_local_shape(tensor.shape)) <= _MAX_SELECTS
        return super().load_input(tensor) if is_short or self.get_striped_axis(tensor.shape) is None else tensor

    def view(self, type: Type, at: Entry, sources: Sequence[Tensor]) -> Tensor:
        """A part of a read-only table is loaded where it is used."""
        if self.get_striped_axis(type.shape) is not None and sources and all(map(_is_table, sources)):
            return Tensor(type, at, sources=sources)
        return super().view(type, at, sources)

    def registers(self, type: Type, names: Iterable[str]) -> Tensor:
        tensor, axis = super().registers(type, names), self.get_striped_axis(type.shape)
        if axis is None:
            return tensor
        local, element, get_copy = tensor.names, type.element, self._reserve_copy(tensor)
        assert local is not None

        def at(index: Index) -> str:
            position, slot_index = index[axis], _locate(index, axis)
            selects = math.prod(size for size, i in zip(local.shape, slot_index, strict=True) if isinstance(i, str))
            if self._entry_loops and selects > _MAX_SELECTS:
                return get_copy().at(index)
            if isinstance(position, Striped):
                return self.select(element, local, slot_index)
            # The thread that holds the entry selects the register, so every thread must want the same one.
            if any(self._is_varying(i) for size, i in zip(local.shape, slot_index, strict=True) if size > 1):
                return get_copy().at(index)
            if not self._is_varying(value := self.select(element, local, slot_index)):
                return value
            bind = self.variable if self._is_varying(position) else self._let_uniform
            return bind(element, f"shuffle({value}, {position})")

        tensor.at = self.memoize(at)
        return tensor

    def _reserve_copy(self, tensor: Tensor) -> Callable[[], Tensor]:
        """Reserve a line here, which copies the array's registers to memory if some reader asks for that."""
        line = len(self.lines)
        self.lines.append("")

        @functools.cache
        def get_copy() -> Tensor:
            copy = self.allocate(tensor.type)
            assert copy.buffer
            assert tensor.names is not None
            writes = (
                f"{format_guard(get_conditions(index))}{copy.buffer.format_entry(tensor.shape, index)} = {name};"
                for index, name in zip(self.each(tensor.shape, unrolled=True), tensor.names.flat, strict=True)
            )
            self.lines[line] = "\n".join(["synchronize();", *writes, "synchronize();"])
            return copy

        return get_copy

    def _match(self, shape: Shape, index: Index, local: Shape) -> list[str] | None:
        if (axis := self.get_striped_axis(shape)) is None:
            return super()._match(shape, index, local)
        position, slot = index[axis], local[axis]
        tests = super()._match(shape, replace_axis(index, axis, slot), local)
        if tests is None or (isinstance(position, int) and position // WARP_SIZE != slot):
            return None
        return [*tests, f"{position} - thread == {WARP_SIZE * slot}"]

    def read_for_update(self, target: Tensor, index: Index) -> str:
        if target.names is None or (axis := self.get_striped_axis(target.shape)) is None:
            return target.at(index)
        return self.select(target.element, target.names, _locate(index, axis))

    def reduce_threads(
        self,
        elements: Sequence[str],
        totals: Sequence[str],
        thread_count: int,
        combine: Callable[[Sequence[str]], list[str]],
        operation_name: str | None,
    ) -> list[str]:
        """Combine the totals of the first `thread_count` threads. The others must hold the reduction's identity."""
        if function := _SINGLE_INSTRUCTIONS.get((operation_name or "", elements[0])):
            return [self._let_uniform(elements[0], f"{function}({totals[0]})")]
        for step in range((thread_count - 1).bit_length()):
            pairs = list(zip(elements, totals, strict=True))
            partners = [self.variable(element, f"shuffle_xor({total}, {1 << step})") for element, total in pairs]
            values = combine([*totals, *partners])
            totals = [self.variable(element, value) for element, value in zip(elements, values, strict=True)]
        # Rounding may leave the threads with different results, on which they would then branch apart.
        return [self._let_uniform(element, f"shuffle({x}, 0)") for element, x in zip(elements, totals, strict=True)]


def _is_table(tensor: Tensor) -> bool:
    if tensor.buffer:
        return not tensor.buffer.writable
    return not tensor.depth and bool(tensor.sources) and all(map(_is_table, tensor.sources))


def _locate(index: Index, axis: int) -> Index:
    """The index of an entry among the registers of the thread that holds it."""
    position = index[axis]
    if isinstance(position, Striped):
        return replace_axis(index, axis, position.slot)
    return replace_axis(index, axis, position // WARP_SIZE if isinstance(position, int) else f"({position} >> 5)")
