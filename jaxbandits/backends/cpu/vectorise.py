"""Turn a traced function of one run into one of a batch, with the runs on every array's last axis.

`vmap` moves the runs to the front whenever two operands disagree, and XLA then computes with the
arms innermost, which does not vectorise. Here arithmetic keeps the runs last, and only the
remaining operations are left to `vmap`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxpr_as_fun

from jaxbandits.backends.cpu.indexing import by_rows, is_by_rows
from jaxbandits.backends.cpu.layout import materialise
from jaxbandits.backends.cpu.reductions import can_reduce, reduce
from jaxbandits.backends.cpu.staging import values_to_store

_ELEMENTWISE = frozenset(
    """abs add add_any and atan2 ceil clamp clz convert_element_type cos div eq erf erf_inv exp exp2 expm1 floor fma
    fmuladd ge gt integer_pow is_finite le lgamma log log1p log2 logistic lt max min mul ne neg not one_minus_square or
    polynomial pow reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign
    sin sqrt square stop_gradient sub tanh xor""".split()  # noqa: SIM905
)


class _Value(NamedTuple):
    array: Any
    has_runs: bool


def _spread(value: _Value, shape: Sequence[int], runs: int) -> Array:
    """The value broadcast to this shape, and to the runs."""
    array, has_runs = value
    if has_runs and array.shape[:-1] == shape:
        return array
    axes = (*range(jnp.ndim(array) - has_runs), *[len(shape)] * has_runs)
    return lax.broadcast_in_dim(array, (*shape, runs), axes)


def _directly(equation: JaxprEqn, inputs: list[_Value], runs: int) -> Array | None:
    """The result of an operation that needs no help from `vmap`."""
    name, parameters = equation.primitive.name, equation.params
    shape, first = getattr(equation.outvars[0].aval, "shape", ()), inputs[0].array
    if name == "rsqrt" and first.dtype == jnp.float64:
        # Without AVX-512, XLA's own keeps its whole kernel scalar. A stored root cannot be turned back into it.
        return 1 / materialise(jnp.sqrt(first))
    if name in _ELEMENTWISE:
        stays_scalar = [name != "select_n" and jnp.ndim(value.array) == 0 for value in inputs]
        operands = (
            x.array if scalar else _spread(x, shape, runs) for x, scalar in zip(inputs, stays_scalar, strict=True)
        )
        return equation.primitive.bind(*operands, **parameters)
    if can_reduce(name, first):
        return reduce(name, first, parameters["axes"]).astype(parameters.get("index_dtype", first.dtype))
    # An array that the runs share is not copied to each, and an index that they share needs no help.
    if is_by_rows(equation) and inputs[0].has_runs and inputs[1].has_runs:
        return by_rows(equation, *(x.array if x.has_runs else _spread(x, jnp.shape(x.array), runs) for x in inputs))
    if name == "broadcast_in_dim":
        return lax.broadcast_in_dim(first, (*shape, runs), (*parameters["broadcast_dimensions"], len(shape)))
    if name == "squeeze" or (name == "reshape" and parameters["dimensions"] is None):
        return lax.reshape(first, (*shape, runs))
    if name == "transpose":
        return lax.transpose(first, (*parameters["permutation"], len(shape)))
    if name == "concatenate":
        parts = [_spread(x, x.array.shape[: len(shape)], runs) for x in inputs]
        return lax.concatenate(parts, parameters["dimension"])
    return None


def _by_vmap(jaxpr: Jaxpr, equation: JaxprEqn, values: dict[Var, _Value]) -> list[_Value]:
    names = list(dict.fromkeys(name for name in equation.invars if isinstance(name, Var)))
    alone = jaxpr.replace(constvars=[], invars=names, outvars=equation.outvars, eqns=[equation])
    function, inputs = jaxpr_as_fun(alone), [values[name] for name in names]
    has_runs = any(value.has_runs for value in inputs)
    if has_runs:
        function = jax.vmap(function, tuple(-1 if value.has_runs else None for value in inputs), -1)
    return [_Value(array, has_runs) for array in function(*(value.array for value in inputs))]


def _evaluate(jaxpr: Jaxpr, arguments: Sequence[_Value], runs: int) -> list[_Value]:
    stored = values_to_store(jaxpr)
    values = {name: _Value(constant, False) for name, constant in zip(jaxpr.constvars, jaxpr.consts, strict=True)}
    values |= zip(jaxpr.invars, arguments, strict=True)

    def read(name: Any) -> _Value:
        return values[name] if isinstance(name, Var) else _Value(name.val, False)

    for equation in jaxpr.eqns:
        inputs = [read(name) for name in equation.invars]
        has_runs = any(value.has_runs for value in inputs)
        if equation.primitive.name == "jit" and has_runs:
            results = _evaluate(equation.params["jaxpr"], inputs, runs)
        elif has_runs and equation.outvars and (array := _directly(equation, inputs, runs)) is not None:
            results = [_Value(array, True)]
        else:
            results = _by_vmap(jaxpr, equation, values)
        for name, result in zip(equation.outvars, results, strict=True):
            values[name] = _Value(materialise(result.array), True) if name in stored and result.has_runs else result
    return [read(name) for name in jaxpr.outvars]


def map_runs(function: Callable[..., Any], axes: Any = -1) -> Callable[..., Any]:
    def for_each_run(*args: Any) -> Any:
        by_argument = axes if isinstance(axes, tuple) else (axes,) * len(args)
        inputs = [
            _Value(array, axis is not None)
            for argument, axis in zip(args, by_argument, strict=True)
            for array in jax.tree.leaves(argument)
        ]
        runs = next(value.array.shape[-1] for value in inputs if value.has_runs)
        one_run = [lax.index_in_dim(x, 0, x.ndim - 1, keepdims=False) if has_runs else x for x, has_runs in inputs]
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*jax.tree.structure(args).unflatten(one_run))
        results = zip(_evaluate(traced, inputs, runs), jax.tree.leaves(shapes), strict=True)
        return jax.tree.structure(shapes).unflatten([_spread(value, like.shape, runs) for value, like in results])

    return for_each_run
