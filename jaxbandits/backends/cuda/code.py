"""The C of a device function in which one thread plays a run, and so holds every entry of every array."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from jaxbandits.backends.cuda.positions import (
    Index,
    count_slots,
    get_conditions,
    replace_axis,
    stripe,
    unflatten,
)
from jaxbandits.backends.cuda.program import Type
from jaxbandits.backends.cuda.scalars import c_type, dtype_of
from jaxbandits.backends.cuda.tensors import Buffer, Tensor

NAME = re.compile(r"\b(?:(?:v|i|m|table|sorted)\d+|thread)\b")
"""Matches what `Code.name` makes, and the thread's number in its warp."""

# Reading a formula recurses through its arithmetic, which must stay inside Python's recursion limit.
_MAX_FORMULA_DEPTH = 150

Shape = Sequence[int]
Entry = Callable[[Index], str]


class Code:
    """The lines of a device function, and the buffers that it needs for itself."""

    threads_per_run: ClassVar[int] = 1
    stride: ClassVar[str] = "lanes"
    """The entries of different runs are interleaved in memory, so that a warp's accesses coalesce."""
    shared_bytes: ClassVar[int] = 0
    """The shared memory that a run may take."""
    max_unrolled: ClassVar[int] = 128
    """A thread computes up to this many entries in straight code, and more in a loop."""
    max_indexed: ClassVar[int] = 32
    """Registers are indexed by a chain of selects, so a longer array that is kept or indexed goes to memory."""

    def __init__(self) -> None:
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.buffers: list[Buffer] = []
        self.widest = 0
        """The bytes of the largest array of floats that has been computed in registers."""
        self.loop_depth = 0
        """The number of the program's own loops that are open."""
        self._invariants: set[str] = set()
        self._open_blocks = [0]
        self._count = itertools.count(1)

    def get_striped_axis(self, shape: Shape) -> int | None:
        """The axis whose entries the threads of a run share out, if there is one."""
        return None

    def get_local_shape(self, shape: Shape) -> tuple[int, ...]:
        """The shape of one thread's part of an array."""
        axis = self.get_striped_axis(shape)
        return tuple(shape) if axis is None else replace_axis(shape, axis, count_slots(shape[axis]))

    def is_unrolled(self, shape: Shape) -> bool:
        return math.prod(self.get_local_shape(shape)) <= self.max_unrolled

    def fits_registers(self, shape: Shape) -> bool:
        return math.prod(self.get_local_shape(shape)) <= self.max_indexed

    def synchronize(self) -> None:
        """Order the memory accesses of a run's threads."""

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._count)}"

    def variable(self, element: str, expression: str, *, is_striped: bool = False) -> str:
        """A new variable with this value. `is_striped` says that the threads may later assign it different values."""
        name = self.name("v")
        self.lines.append(f"{c_type(element)} {name} = {expression};")
        return name

    def let(self, element: str, expression: str) -> str:
        """A name for this value. One that depends on the inputs alone is computed once, before any loop."""
        used = set(NAME.findall(expression))
        if not used <= self._invariants:
            return self.variable(element, expression)
        if len(used) > 1 and element.startswith("f"):
            # To compute it again in each round, as the compiler likes to, would hold a register for each input.
            expression = f"kept(({c_type(element)})({expression}))"
        name = self.name("v")
        self.prologue.append(f"const {c_type(element)} {name} = {expression};")
        self._invariants.add(name)
        return name

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.lines.append(header + " {")
        self._open_blocks.append(next(self._count))
        yield
        self._open_blocks.pop()
        self.lines.append("}")

    def memoize(self, at: Entry) -> Entry:
        """`at`, which reuses an entry's variable for as long as that is in scope."""
        known: dict[Index, tuple[str, int]] = {}

        def read(index: Index) -> str:
            if index not in known or known[index][1] not in self._open_blocks:
                known[index] = at(index), self._open_blocks[-1]
            return known[index][0]

        return read

    def iterate(self, shape: Shape, striped_axis: int | None, max_unrolled: int | None = None) -> Iterator[Index]:
        """Each of a thread's indices if they are few, and otherwise a single index inside a loop."""
        if striped_axis is not None:
            length = shape[striped_axis]
            for index in self.iterate(replace_axis(shape, striped_axis, count_slots(length)), None, max_unrolled):
                yield replace_axis(index, striped_axis, stripe(index[striped_axis], length))
        elif math.prod(shape) <= (self.max_unrolled if max_unrolled is None else max_unrolled):
            yield from np.ndindex(*shape)
        else:
            flat = self.name("i")
            with self._loop(f"for (int {flat} = 0; {flat} < {math.prod(shape)}; {flat}++)"):
                yield unflatten(flat, shape)

    def _loop(self, header: str) -> contextlib.AbstractContextManager[None]:
        return self.block(header)

    def each(self, shape: Shape, *, unrolled: bool) -> Iterator[Index]:
        """The indices of the entries that the thread holds of an array."""
        return self.iterate(shape, self.get_striped_axis(shape), math.prod(shape) if unrolled else 1)

    def registers(self, type: Type, names: Iterable[str]) -> Tensor:
        """The array whose entries these variables hold from here on, until they are next assigned to."""
        array = np.fromiter(names, object).reshape(self.get_local_shape(type.shape))
        return Tensor(type, lambda index: self.select(type.element, array, index), names=array)

    def refresh(self, tensor: Tensor) -> Tensor:
        """The array as it is after assignments to it."""
        return tensor if tensor.names is None else self.registers(tensor.type, tensor.names.flat)

    def scalar(self, element: str, text: str) -> Tensor:
        return self.registers(Type((), element), [text])

    def select(self, element: str, names: np.ndarray, index: Index) -> str:
        """The variable at an index, by a chain of selects along each axis whose position is not yet known."""
        if not index:
            return names.item()
        position, rest = index[0], index[1:]
        if isinstance(position, int):
            return self.select(element, names[position, ...], rest)
        found = self.select(element, names[0, ...], rest)
        for row in range(1, len(names)):
            found = self.let(element, f"{position} == {row} ? {self.select(element, names[row, ...], rest)} : {found}")
        return found

    def _access(self, buffer: Buffer, shape: Shape, index: Index) -> str:
        buffer.loop_depth = max(buffer.loop_depth, self.loop_depth)
        return buffer.format_entry(shape, index)

    def in_buffer(self, type: Type, buffer: Buffer) -> Tensor:
        return Tensor(
            type, lambda index: self.let(type.element, self._access(buffer, type.shape, index)), buffer=buffer
        )

    def allocate(self, type: Type) -> Tensor:
        buffer = Buffer(self.name("m"), type.element, math.prod(type.shape), self.stride, writable=True)
        self.buffers.append(buffer)
        return self.in_buffer(type, buffer)

    def write(self, target: Tensor, index: Index, value: str, conditions: Sequence[str] = ()) -> None:
        """Assign to an entry if the C `conditions` hold. In registers, every thread must give the same index."""
        if target.buffer:
            self.lines.append(
                f"{format_guard(conditions)}{self._access(target.buffer, target.shape, index)} = {value};"
            )
            return
        assert target.names is not None
        for local, variable in np.ndenumerate(target.names):
            if (tests := self._match(target.shape, index, local)) is not None:
                self.lines.append(
                    f"{variable} = {' && '.join([*conditions, *tests]) or 'true'} ? {value} : {variable};"
                )

    def _match(self, shape: Shape, index: Index, local: Shape) -> list[str] | None:
        """The C conditions under which the thread's register `local` holds the entry, or None if it never does."""
        pairs = list(zip(index, local, strict=True))
        if any(isinstance(position, int) and position != here for position, here in pairs):
            return None
        return [f"{position} == {here}" for position, here in pairs if isinstance(position, str)]

    def read_for_update(self, target: Tensor, index: Index) -> str:
        """An entry that is about to be written. It need be right only in the thread that holds it."""
        return target.at(index)

    def _fill(self, targets: Sequence[Tensor], entries: Callable[[Index], Sequence[str]], *, unrolled: bool) -> None:
        self.synchronize()
        for index in self.each(targets[0].shape, unrolled=unrolled):
            for target, value in zip(targets, entries(index), strict=True):
                self.write(target, index, value, get_conditions(index))
        self.synchronize()

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        """Write every entry of the source to the target's variables or buffer."""
        if target.names is None:
            unrolled = self.fits_registers(source.shape) if source.buffer else self.is_unrolled(source.shape)
            self._fill([target], lambda index: [source.at(index)], unrolled=unrolled)
        else:
            for variable, index in zip(target.names.flat, self.each(source.shape, unrolled=True), strict=True):
                self.lines.append(f"{variable} = {source.at(index)};")
        return target

    def to_memory(self, tensor: Tensor) -> Tensor:
        return self.copy(tensor, self.allocate(tensor.type))

    def to_registers(self, tensor: Tensor) -> Tensor:
        return self.registers(tensor.type, [tensor.at(index) for index in self.each(tensor.shape, unrolled=True)])

    def load_input(self, tensor: Tensor) -> Tensor:
        return self.to_registers(tensor) if self.fits_registers(tensor.shape) else tensor

    def duplicate(self, tensor: Tensor) -> Tensor:
        """A copy that may be assigned to."""
        if not self.fits_registers(tensor.shape):
            return self.to_memory(tensor)
        is_striped, indices = self.get_striped_axis(tensor.shape) is not None, self.each(tensor.shape, unrolled=True)
        names = [self.variable(tensor.element, tensor.at(index), is_striped=is_striped) for index in indices]
        return self.registers(tensor.type, names)

    def create_blank(self, type: Type) -> Tensor:
        """An array that is yet to be assigned to."""
        return self.duplicate(Tensor(type, lambda _: "0")) if self.fits_registers(type.shape) else self.allocate(type)

    def store(self, tensor: Tensor) -> Tensor:
        """Do a formula's arithmetic now, so that no later reader of the array repeats it."""
        if tensor.depth:
            vars(tensor).update(vars(self.to_memory(tensor)))
        return tensor

    def indexable(self, tensor: Tensor) -> Tensor:
        """The array in a form that is cheap to read at a position known only at run time."""
        is_long = tensor.names is not None and not self.fits_registers(tensor.shape)
        return self.to_memory(tensor) if is_long else self.store(tensor)

    def view(self, type: Type, at: Entry, sources: Sequence[Tensor]) -> Tensor:
        """A rearrangement of other arrays. A large one is never written out."""
        tensor = Tensor(type, at, sources=sources, depth=max((source.depth for source in sources), default=0))
        return self.to_registers(tensor) if self.fits_registers(type.shape) else tensor

    def map(self, type: Type, at: Entry, sources: Sequence[Tensor]) -> Tensor:
        """Arithmetic on each entry. A large result stays a formula, which the loop that reads it evaluates."""
        if self.is_unrolled(type.shape):
            return self.compute([type], lambda index: [at(index)])[0]
        depth = 1 + max(source.depth for source in sources)
        formula = Tensor(type, self.memoize(at), sources=sources, depth=depth)
        return self.store(formula) if depth > _MAX_FORMULA_DEPTH else formula

    def compute(
        self, types: Sequence[Type], entries: Callable[[Index], Sequence[str]], *, unrolled: bool = True
    ) -> list[Tensor]:
        """Arrays of one shape, from a function that gives an entry of each. `unrolled=False` asks for a loop."""
        shape = types[0].shape
        local_size = math.prod(self.get_local_shape(shape))
        if local_size <= 1 or (unrolled and self.is_unrolled(shape)):
            if (dtype := dtype_of(types[0].element)).kind == "f":
                self.widest = max(self.widest, local_size * dtype.itemsize)
            rows = [entries(index) for index in self.each(shape, unrolled=True)]
            return [self.registers(type, [row[number] for row in rows]) for number, type in enumerate(types)]
        targets = [self.allocate(type) for type in types]
        self._fill(targets, entries, unrolled=False)
        return targets


def format_guard(conditions: Sequence[str]) -> str:
    return f"if ({' && '.join(conditions)}) " if conditions else ""
