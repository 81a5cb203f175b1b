"""A JAX function as a tree of StableHLO operations, with the lifetime of each value."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters.mlir import LoweringParameters

stablehlo.register_stablehlo_passes()

# JAX may otherwise turn a long table inside a jitted function into an argument that we do not have.
_CONSTANTS_INSIDE = LoweringParameters(hoist_constants_as_args=False)


class Unsupported(ValueError):
    """The kernel cannot run this function, for the reason in the message."""


class Type(NamedTuple):
    shape: tuple[int, ...]
    element: str
    """StableHLO's name, such as "f32" or "i1"."""


@dataclasses.dataclass
class Operation:
    """Values are named by numbers. `captured` are those that the regions read from outside."""

    name: str
    operands: list[int]
    results: list[int]
    types: list[Type]
    attributes: Any
    regions: list["Block"]
    captured: list[int]
    last_uses: list[int] = dataclasses.field(default_factory=list)

    def integer(self, name: str) -> int:
        return self.attributes[name].value

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        return list(self.attributes[name]) if name in self.attributes else list(default)


@dataclasses.dataclass
class Block:
    """A sequence of operations, of which the last is the return."""

    arguments: list[int]
    operations: list[Operation]
    captured: list[int]

    @property
    def returned(self) -> list[int]:
        return self.operations[-1].operands


class Program:
    """Attributes belong to `module`, and can be read only inside `module.context`."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[jax.ShapeDtypeStruct]) -> None:
        traced = jax.jit(function, keep_unused=True).trace(*arguments)
        if traced.jaxpr.effects:
            raise Unsupported("it has a side effect, such as printing")
        try:
            lowered = traced.lower(lowering_platforms=("cuda",), _private_parameters=_CONSTANTS_INSIDE)
        except (NotImplementedError, ValueError) as error:
            raise Unsupported(f"JAX cannot lower it by itself: {error}") from None
        self.module: Any = lowered.compiler_ir("stablehlo")
        self._numbers: dict[Any, int] = {}
        with self.module.context:
            # This spells out the special functions, such as erf_inv, in ordinary operations.
            pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
            passmanager.PassManager.parse(pipeline).run(self.module.operation)
            functions = [x.operation for x in self.module.body if x.operation.name == "func.func"]
            self.functions = {x.attributes["sym_name"].value: self._block(x.regions[0]) for x in functions}
            main = next(x for x in functions if x.attributes["sym_name"].value == "main")
            self.inputs = [_type(value) for value in main.regions[0].blocks[0].arguments]

    def _number(self, value: Any) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def _operation(self, operation: Any) -> Operation:
        regions = [self._block(region) for region in operation.regions]
        return Operation(
            name=operation.name.partition(".")[2],
            operands=[self._number(value) for value in operation.operands],
            results=[self._number(value) for value in operation.results],
            types=[_type(value) for value in operation.results],
            attributes=operation.attributes,
            regions=regions,
            captured=sorted({value for region in regions for value in region.captured}),
        )

    def _block(self, region: Any) -> Block:
        block = region.blocks[0]
        arguments = [self._number(value) for value in block.arguments]
        operations = [self._operation(view.operation) for view in block.operations]
        needed: set[int] = set()
        for operation in reversed(operations):
            operation.last_uses = sorted({*operation.operands, *operation.captured} - needed)
            needed = needed.difference(operation.results).union(operation.last_uses)
        return Block(arguments, operations, sorted(needed.difference(arguments)))


def _type(value: Any) -> Type:
    tensor = ir.RankedTensorType(value.type)
    return Type(tuple(tensor.shape), str(tensor.element_type))
