"""Walk a StableHLO program and write it as the C of one run."""

import contextlib
from collections.abc import Iterator, Sequence

from jaxbandits.backends.cuda import indexing, reductions, scalars, sorting
from jaxbandits.backends.cuda.code import Code
from jaxbandits.backends.cuda.positions import Index
from jaxbandits.backends.cuda.program import Block, Operation, Program, Type, Unsupported
from jaxbandits.backends.cuda.rearranging import REARRANGEMENTS
from jaxbandits.backends.cuda.tensors import Tensor, find_buffers

Scope = dict[int, Tensor]

WIDE_PRODUCT = "jaxbandits_wide_product"
"""Names a function that gives the upper and lower words of a product, which is one instruction."""
MODERATE_DIVISORS = "jaxbandits_moderate_divisors"
"""Names a function whose divisors are under 2^126, so that a division needs no scaling."""

# NVRTC takes minutes beyond this.
_MAX_LINES = 300_000
_COMBINING = {"reduce": reductions.reduce, "reduce_window": reductions.reduce_window, "sort": sorting.sort}


class Translator:
    """A value leaves its scope at its last use, so a buffer that no scope holds can be written in place."""

    def __init__(self, program: Program, code: Code) -> None:
        self.program, self.code = program, code
        self._scopes: list[Scope] = []
        self._moderate_divisors = False

    def run(self, block: Block, arguments: Sequence[Tensor], outer: Scope) -> list[Tensor]:
        """Write a block's code, and give its results."""
        scope = {value: outer[value] for value in block.captured} | dict(zip(block.arguments, arguments, strict=True))
        with self._holding(scope):
            for operation in block.operations[:-1]:
                operands = [scope[value] for value in operation.operands]
                captured = {value: scope[value] for value in operation.captured}
                for value in operation.last_uses:
                    del scope[value]
                scope.update(zip(operation.results, self._translate(operation, operands, captured), strict=True))
                if len(self.code.lines) > _MAX_LINES:
                    raise Unsupported(f"its kernel would be over {_MAX_LINES:,} lines long")
        return [scope[value] for value in block.returned]

    @contextlib.contextmanager
    def _holding(self, scope: Scope) -> Iterator[None]:
        self._scopes.append(scope)
        yield
        self._scopes.pop()

    def _translate(self, operation: Operation, operands: list[Tensor], captured: Scope) -> list[Tensor]:
        name, code = operation.name, self.code
        if name in scalars.ELEMENTWISE:
            return [self._elementwise(operation, operands)]
        if name in REARRANGEMENTS:
            return [REARRANGEMENTS[name](code, operation, *operands)]
        if name in _COMBINING:
            # A formula that nothing else needs is evaluated in this operation's own loop.
            alive = set(self._get_alive())
            operands = [code.store(operand) if operand in alive else operand for operand in operands]
            elements = [operand.element for operand in operands[: len(operation.results)]]
            elements = [element for element in elements for _ in range(2)] if name == "sort" else 2 * elements
            return _COMBINING[name](code, operation, self._scalar_region(operation, elements, captured), *operands)
        match name:
            case "sharding_constraint":
                return operands
            case "optimization_barrier":
                return [code.store(operand) for operand in operands]
            case "call" | "composite":
                return self._call(operation, operands)
            case "while":
                return self._while(operation, operands, captured)
            case "case":
                return self._case(operation, operands[0], captured)
            case "dot_general":
                return [reductions.dot_general(code, operation, *operands)]
            case "dynamic_slice":
                return [indexing.dynamic_slice(code, operation, *operands)]
            case "gather":
                return [indexing.gather(code, operation, *operands)]
            case "dynamic_update_slice":
                target = self._claim(operands[0], operands[1:])
                return [indexing.dynamic_update_slice(code, target, *operands[1:])]
            case "scatter":
                return self._scatter(operation, operands, captured)
            case "custom_call":
                raise Unsupported(f"it calls {operation.attributes['call_target_name'].value}, outside StableHLO")
        raise Unsupported(f"it needs the operation {name}")

    def _call(self, operation: Operation, operands: list[Tensor]) -> list[Tensor]:
        name = operation.attributes["callee" if operation.name == "call" else "decomposition"].value
        # JAX may have dropped a word that is not used, or batched one factor alone.
        types = [*(operand.type for operand in operands), *operation.types]
        if name.startswith(WIDE_PRODUCT) and types == types[:1] * 4:
            product = self._map(Type(types[0].shape, "ui64"), "wide_product({0}, {1})", operands)
            return [self._map(types[0], word, [product]) for word in ("{0} >> 32", "{0}")]
        outside = self._moderate_divisors
        self._moderate_divisors |= name.startswith(MODERATE_DIVISORS)
        results = self.run(self.program.functions[name], operands, {})
        self._moderate_divisors = outside
        return results

    def _elementwise(self, operation: Operation, operands: list[Tensor]) -> Tensor:
        (type,) = operation.types
        template = scalars.template(operation, operands[0].element)
        if self._moderate_divisors and operation.name == "divide" and type.element == "f32":
            template = "{0} * reciprocal({1})"
        return self._map(type, template, operands)

    def _map(self, type: Type, template: str, operands: list[Tensor]) -> Tensor:
        def at(index: Index) -> str:
            entries = [operand.at(index if operand.shape else ()) for operand in operands]
            return self.code.let(type.element, template.format(*entries))

        return self.code.map(type, at, operands)

    def _scalar_region(self, operation: Operation, elements: list[str], captured: Scope) -> indexing.Region:
        def apply(texts: Sequence[str]) -> list[str]:
            arguments = [self.code.scalar(element, text) for element, text in zip(elements, texts, strict=True)]
            return [result.at(()) for result in self.run(operation.regions[0], arguments, captured)]

        return apply

    def _get_alive(self) -> list[Tensor]:
        return [tensor for scope in self._scopes for tensor in scope.values()]

    def _is_free(self, tensor: Tensor, others: Sequence[Tensor]) -> bool:
        """Whether the array is too large for registers, and fills a buffer that nothing else will read."""
        if tensor.buffer is None or not tensor.buffer.writable or self.code.fits_registers(tensor.shape):
            return False
        return tensor.buffer not in find_buffers([*others, *self._get_alive()])

    def _claim(self, tensor: Tensor, others: Sequence[Tensor]) -> Tensor:
        """The array, or a copy of it, that may be overwritten."""
        return tensor if self._is_free(tensor, others) else self.code.duplicate(tensor)

    def _assign(self, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        """All at once: no source sees a target that has already changed."""
        overwritten, moves = find_buffers(targets), []
        for target, source in zip(targets, sources, strict=True):
            if target.buffer is None or target.buffer is not source.buffer:
                # A view of a large array can hide variables that are about to change.
                safe = source.buffer is not None and source.buffer not in overwritten
                moves.append((source if safe else self.code.duplicate(source), target))
        for source, target in moves:
            self.code.copy(source, target)

    def _scatter(self, operation: Operation, operands: list[Tensor], captured: Scope) -> list[Tensor]:
        count = len(operation.results)
        targets = [self._claim(operands[i], operands[:i] + operands[i + 1 :]) for i in range(count)]
        combine = self._scalar_region(operation, 2 * [target.element for target in targets], captured)
        return indexing.scatter(self.code, operation, targets, operands[count], operands[count + 1 :], combine)

    def _while(self, operation: Operation, operands: list[Tensor], captured: Scope) -> list[Tensor]:
        test, body = operation.regions
        changing = [i for i, value in enumerate(body.returned) if value != body.arguments[i]]
        state = list(operands)
        unchanged = [self.code.store(x) for i, x in enumerate([*state, *captured.values()]) if i not in changing]
        for i in changing:
            state[i] = self._claim(operands[i], [*operands[:i], *operands[i + 1 :], *captured.values()])
        self.code.loop_depth += 1
        # Unrolling would multiply the code, and could round a run's first round differently from its others.
        with self._holding(dict(enumerate(unchanged))), self.code.block("#pragma unroll 1\nwhile (true)"):
            state = [self.code.refresh(x) if i in changing else x for i, x in enumerate(state)]
            with self._holding(dict(enumerate(state))):
                (going,) = self.run(test, state, captured)
            self.code.lines.append(f"if (!{going.at(())}) break;")
            results = self.run(body, state, captured)
            self._assign([state[i] for i in changing], [results[i] for i in changing])
        self.code.loop_depth -= 1
        return state

    def _case(self, operation: Operation, choice: Tensor, captured: Scope) -> list[Tensor]:
        targets: list[Tensor] = []
        for tensor in captured.values():
            self.code.store(tensor)
        for number, type in enumerate(operation.types):
            # A large array that some branch passes through stays where it is.
            passed = (captured.get(branch.returned[number]) for branch in operation.regions)
            kept = next((x for x in passed if x and self._is_free(x, targets)), None)
            targets.append(kept or self.code.create_blank(type))
        for number, branch in enumerate(operation.regions):
            # An index out of range takes the last branch.
            test = f"if ({choice.at(())} == {number})" if number < len(operation.regions) - 1 else ""
            with self.code.block("else " * (number > 0) + test):
                self._assign(targets, self.run(branch, [], captured))
        return [self.code.refresh(target) for target in targets]
