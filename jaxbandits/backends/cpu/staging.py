"""Cut the code of one run into kernels, so that model code need not say where.

XLA fuses arithmetic into each kernel that uses it, and so repeats it. This pass walks a traced
function backwards, notes the kernels that each value ends up in, and has a value written to memory
if several kernels would repeat costly work for it.
"""

import collections
import math

from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params

from jaxbandits.numerics.keys import is_key

# About this many vector instructions cost as much as a trip through memory.
_WORTH_STORING = 8

# These read their inputs in kernels of their own, and leave their results in memory.
_BOUNDARIES = frozenset({"cond", "layout_constraint", "scan", "while"})
_FREE = frozenset(
    """bitcast_convert_type broadcast_in_dim concatenate iota pad random_unwrap random_wrap reshape slice squeeze
    stop_gradient transpose""".split()  # noqa: SIM905
)
_COSTS = {"div": 4, "sqrt": 4, "rsqrt": 4, "exp": 12, "log": 20, "random_fold_in": 100, "random_bits": 100}


def _is_boundary(equation: JaxprEqn) -> bool:
    inner = (x for jaxpr in jaxprs_in_params(equation.params) for x in jaxpr.eqns)
    return equation.primitive.name in _BOUNDARIES or any(map(_is_boundary, inner))


def _cost(equation: JaxprEqn) -> int:
    """Roughly the vector instructions for one entry of the result."""
    inner = [x for jaxpr in jaxprs_in_params(equation.params) for x in jaxpr.eqns]
    name = equation.primitive.name
    return sum(map(_cost, inner)) if inner else 0 if name in _FREE else _COSTS.get(name, 1)


def _inputs(equation: JaxprEqn) -> list[Var]:
    return [value for value in equation.invars if isinstance(value, Var)]


def _is_spread(value: Var, equation: JaxprEqn) -> bool:
    """Whether the equation reads each entry of the value several times, as a broadcast does."""
    return any(_size(value) < _size(result) for result in equation.outvars)


def _size(value: Var) -> int:
    return math.prod(getattr(value.aval, "shape", ()))


def _words_of_keys(jaxpr: Jaxpr) -> set[Var]:
    """The words that are joined into a key from which `jax.random` draws.

    Fused into that join, a chain of hashes can be recomputed exponentially often.
    """
    makers = {value: equation for equation in jaxpr.eqns for value in equation.outvars}
    drawing = (equation for equation in jaxpr.eqns if equation.primitive.name != "random_unwrap")
    keys = {value for equation in drawing for value in _inputs(equation) if is_key(value.aval)}
    wraps = (makers[key] for key in keys if key in makers and makers[key].primitive.name == "random_wrap")
    joins = (makers[data] for wrap in wraps for data in _inputs(wrap) if data in makers)
    return {word for join in joins if join.primitive.name == "concatenate" for word in _inputs(join)}


def values_to_store(jaxpr: Jaxpr) -> set[Var]:
    boundary = [_is_boundary(equation) for equation in jaxpr.eqns]
    work: dict[Var, int] = collections.defaultdict(int)
    for equation, is_boundary in zip(jaxpr.eqns, boundary, strict=True):
        if not is_boundary:
            # A costly value is stored before it is spread, so its work is not done again.
            fused = (x for x in set(_inputs(equation)) if work[x] < _WORTH_STORING or not _is_spread(x, equation))
            before = sum(work[value] for value in fused)
            work |= dict.fromkeys(equation.outvars, min(before + _cost(equation), _WORTH_STORING))

    # A kernel is named by the value or the equation that it ends in.
    kernels: dict[Var, set[object]] = collections.defaultdict(set)
    for value in jaxpr.outvars:
        if isinstance(value, Var):
            kernels[value].add(value)
    stored = _words_of_keys(jaxpr)
    for number, equation in reversed(list(enumerate(jaxpr.eqns))):
        users: set[object] = set()
        for value in () if boundary[number] else equation.outvars:
            if len(kernels[value]) > 1 and work[value] >= _WORTH_STORING and not is_key(value.aval):
                stored.add(value)
                users.add(value)
            else:
                users |= kernels[value]
        for value in _inputs(equation):
            # Such an operation may read an input many times, so it counts as several kernels.
            rereads = boundary[number] or _is_spread(value, equation)
            kernels[value] |= {number, (number, value)} if rereads else users
    return stored
