"""Where a kernel keeps an array: in registers, in memory, or as a formula for its entries."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jaxbandits.backends.cuda.positions import Index, flatten
from jaxbandits.backends.cuda.program import Type


@dataclasses.dataclass(eq=False)
class Buffer:
    """Entry i is `name[i * stride]`. `loop_depth` counts the loops around its most deeply nested access."""

    name: str
    element: str
    size: int
    stride: str
    writable: bool
    loop_depth: int = 0

    def format_entry(self, shape: Sequence[int], index: Index) -> str:
        return f"{self.name}[{flatten(index, shape)} * {self.stride}]"


@dataclasses.dataclass(eq=False)
class Tensor:
    """`at` gives C text for an entry, after writing any lines that it needs."""

    type: Type
    at: Callable[[Index], str]
    names: np.ndarray | None = None
    """The variable of each entry that the thread holds, if the array is in registers."""
    buffer: Buffer | None = None
    """The buffer that holds the array in order, if one does."""
    sources: Sequence["Tensor"] = ()
    """The arrays that `at` reads, if the array is a formula."""
    depth: int = 0
    """The length of the formula's longest chain of arithmetic, which is 0 if it only rearranges stored arrays."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def element(self) -> str:
        return self.type.element

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def find_buffers(tensors: Iterable[Tensor]) -> set[Buffer]:
    """The buffers that reading these arrays would read."""
    pending, visited = list(tensors), set[Tensor]()
    while pending:
        if (tensor := pending.pop()) not in visited:
            visited.add(tensor)
            pending += tensor.sources
    return {tensor.buffer for tensor in visited if tensor.buffer}
