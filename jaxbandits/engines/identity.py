"""Know users' code by what it does when it is traced, so that nothing which it reads can be missed."""

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import Jaxpr, Var

from jaxbandits.backends.choice import REFERENCE
from jaxbandits.engines import leap
from jaxbandits.engines.driver import Engine
from jaxbandits.engines.lanes import Lane, Lanes, Randomness, each_lane
from jaxbandits.engines.mistakes import explaining_mistakes, has_users_code
from jaxbandits.engines.round import begin_run, play_round, snapshot
from jaxbandits.numerics.keys import Stream, is_key
from jaxbandits.ops import in_listed_order
from jaxbandits.pytrees import Packed, is_number, stack

if TYPE_CHECKING:
    from jaxbandits.engines.plan import Plan


class Traced(NamedTuple):
    """`code` is a digest, or empty if no part is the user's. `records` has each record's shape and type."""

    code: str
    records: dict[str, jax.ShapeDtypeStruct]


def _contents(value: Any) -> Iterator[bytes]:
    """A constant, a parameter or a traced function, in full."""
    if isinstance(value, Jaxpr):
        yield from _contents(value.consts)
        yield from _equations(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _contents(item)
    elif isinstance(value, Tracer):
        yield str(jax.typeof(value)).encode()
    elif is_number(value) or (hasattr(value, "__array__") and not isinstance(value, type)):
        with jax.ensure_compile_time_eval():
            array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
        yield f"{array.dtype}{array.shape}".encode() + array.tobytes()
    elif isinstance(value, str | bool | np.dtype | enum.Enum | None):
        # Any other parameter is a rule for a transformation, or says where an array lies.
        yield str(value).encode()


def _equations(jaxpr: Jaxpr) -> Iterator[bytes]:
    numbers: dict[Var, int] = {name: number for number, name in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def operands(names: Any) -> list[Any]:
        return [f"#{numbers[name]}" if isinstance(name, Var) else name.val for name in names]

    for equation in jaxpr.eqns:
        parameters = [value for name, value in sorted(equation.params.items()) if name != "name"]
        yield from _contents([equation.primitive.name, operands(equation.invars), parameters])
        for name in equation.outvars:
            numbers[name] = len(numbers)
    yield from _contents(operands(jaxpr.outvars))


def digest(traced: Jaxpr) -> str:
    """Of a traced function's operations and constants."""
    return hashlib.sha256(b"|".join(_contents(traced))).hexdigest()


def trace_run(lanes: Lanes, engine: Engine) -> Traced:
    """A run's start, one step and one snapshot, which together call all of the user's code."""

    def one_run(lane: Lane, t: jax.Array) -> Any:
        run = leap.first_block(lane, t) if engine == "leap" else play_round(lane, begin_run(lane), t)
        kept = snapshot(lane, run, t)
        return kept.values or {}, run, lane.regrets(kept, t)

    def whole(lanes: Lanes, priority: jax.Array) -> Any:
        sets = (actions := lanes.actions.unpack()) and actions.sets
        set_priority = in_listed_order(len(sets)) if sets else None
        randomness = Randomness(priority, lanes.stream, lanes.stream, lanes.stream, lanes.stream, set_priority)
        return each_lane(one_run, lanes, randomness, lanes.times)

    def one_lane(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape[:-1], array.dtype)

    lane = dataclasses.replace(lanes, times=one_lane(lanes.times)).with_own(jax.tree.map(one_lane, lanes.own))
    with REFERENCE.rules.in_use():
        traced, shapes = jax.make_jaxpr(whole, return_shape=True)(lane, jax.ShapeDtypeStruct((lanes.arms,), jnp.int32))
    return Traced(digest(traced), shapes[0])


@functools.cache
def tracer_version() -> str:
    """A trace holds JAX's code and this package's too, so it changes with either, release or not."""
    sources = sorted(path for pattern in ("*.py", "*.cuh") for path in Path(__file__).parents[1].rglob(pattern))
    return f"jax {jax.__version__}, {hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest():.16}"


@functools.lru_cache(1024)
def _seen(code: str) -> list[bool]:
    """Holds a mark once this digest has come out of two traces in a row."""
    return []


def inspect_code(plan: "Plan", policy: Packed, engine: Engine) -> Traced:
    """Trace the policy in this plan, which also finds the mistakes that users make in JAX."""
    is_users = has_users_code((policy.unpack(), plan.environment, plan.watch, plan.actions))
    if not is_users and plan.watch is None and not policy.unpack().clairvoyant:
        return Traced("", {})
    zero = np.zeros(1, int)
    lanes = plan.lanes(stack([policy]), Stream(np.uint32(0), np.uint32(0)), zero, zero, zero)  # pyright: ignore[reportArgumentType]
    traced = explaining_mistakes(lambda: trace_run(lanes, engine))
    if not is_users:
        return traced._replace(code="")
    if not _seen(traced.code):
        if trace_run(lanes, engine).code != traced.code:
            raise ValueError(
                f"Your code for {policy.unpack().name}, its environment or a record gave other numbers when it was "
                "traced again. It runs once, so a draw from np.random or random would be the same in every round. "
                "Draw with jax.random from a key: `select` and `update` get one, and an index or an adversary "
                "asks for one with `random = True`."
            )
        _seen(traced.code).append(True)
    return traced


def fingerprint(plan: "Plan", policy: Packed, engine: Engine) -> str:
    """A digest of all that the user's code does in this plan, or an empty string if there is none."""
    return inspect_code(plan, policy, engine).code
