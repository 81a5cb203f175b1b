"""Arithmetic on positions in arrays, done at translation time where they are known."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

WARP_SIZE = 32

Position = int | str
"""A position along one axis: a number, or C text for an int that is known only at run time."""
Index = tuple[Position, ...]


class Striped(str):
    """The position `WARP_SIZE * slot + thread`, which each thread of a warp holds in its own registers.

    Where that is past the end of the axis, the text gives a position inside it and the C `conditions` are false.
    """

    slot: Position
    conditions: tuple[str, ...]

    def __new__(cls, text: str, slot: Position, conditions: tuple[str, ...] = ()) -> Self:
        position = super().__new__(cls, text)
        position.slot, position.conditions = slot, conditions
        return position


def count_slots(length: int) -> int:
    """The entries that one thread holds of an axis that is striped over a warp."""
    return -(-length // WARP_SIZE)


def stripe(slot: Position, length: int) -> Striped:
    """Each thread's position in this slot of an axis with `length` entries."""
    text = str(add(scale(slot, WARP_SIZE), "thread"))
    if length % WARP_SIZE == 0 or (isinstance(slot, int) and slot < length // WARP_SIZE):
        return Striped(text, slot)
    return Striped(f"minimum({text}, {length - 1})", slot, (f"{text} < {length}",))


def get_conditions(index: Index) -> list[str]:
    """The C conditions under which the thread has an entry at this index."""
    return [condition for position in index if isinstance(position, Striped) for condition in position.conditions]


def add(first: Position, second: Position) -> Position:
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    if first == 0 or second == 0:
        return first or second
    text = f"({first} + {second})"
    for position, offset in ((first, second), (second, first)):
        if isinstance(position, Striped) and isinstance(offset, int) and offset % WARP_SIZE == 0:
            return Striped(text, add(position.slot, offset // WARP_SIZE))
    return text


def scale(position: Position, factor: int) -> Position:
    return position * factor if isinstance(position, int) else position if factor == 1 else f"({position} * {factor})"


def replace_axis[Entry](entries: Sequence[Entry], axis: int, entry: Entry) -> tuple[Entry, ...]:
    return (*entries[:axis], entry, *entries[axis + 1 :])


def flatten(index: Index, shape: Sequence[int]) -> Position:
    flat: Position = 0
    for position, size in zip(index, shape, strict=True):
        flat = add(scale(flat, size), position)
    return flat


def unflatten(flat: Position, shape: Sequence[int]) -> Index:
    if isinstance(flat, int):
        return tuple(map(int, np.unravel_index(flat, shape)))
    if len(shape) == 1:
        return (flat,)
    if isinstance(flat, Striped) and shape and shape[-1] % WARP_SIZE == 0:
        *rows, slot = unflatten(flat.slot, (*shape[:-1], shape[-1] // WARP_SIZE))
        return (*rows, Striped(f"({flat} % {shape[-1]})", slot))
    return tuple(f"({flat} / {math.prod(shape[axis + 1 :])} % {n})" if n > 1 else 0 for axis, n in enumerate(shape))
