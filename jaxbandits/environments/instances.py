"""Batches of problems: drawn from a prior, or made to be hard."""

import contextlib
import inspect
import math
from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxbandits.checks import NeedsFloat64, Numbers, as_floats, is_traced, require, whole
from jaxbandits.environments.base import Environment
from jaxbandits.environments.precision import NOISE_LIMIT
from jaxbandits.environments.stochastic import Bernoulli
from jaxbandits.pytrees import Packed


def _has_close_entries(values: Numbers) -> bool:
    """Whether float32 keeps under three digits of the difference between some two entries."""
    distinct = np.unique(np.asarray(values, float))
    distinct = distinct[np.isfinite(distinct)]
    return bool(np.any(NOISE_LIMIT * np.diff(distinct) < np.abs(distinct[1:])))


def stack_instances[Built: Environment](build: Callable[..., Built], *arguments: Numbers) -> Built:
    """The batch of `build(*row)` for each row of the arguments. All of its arrays have an axis of instances."""
    constants = {}

    def build_instance(*row: Array) -> Packed:
        instance = Packed.of(build(*row))
        constants.update({index: x for index, x in enumerate(instance.numbers) if not is_traced(x)})
        return instance

    batch = jax.vmap(build_instance)(*arguments)
    batch = jax.tree.map(lambda x: x if is_traced(x) else np.asarray(x, float if x.dtype.kind == "f" else None), batch)
    # `vmap` rounds the arrays that do not depend on the row to float32 too. Stored specifications hold those values.
    if any(map(_has_close_entries, constants.values())):
        for index, value in constants.items():
            batch.numbers[index] = np.broadcast_to(value, batch.numbers[index].shape)
    return batch.unpack()


def _reject_traced_closures(instance: Environment) -> None:
    """A value in a closure is not a leaf, so it cannot get an axis of instances."""
    for node in jax.tree.leaves(instance, is_leaf=lambda x: isinstance(x, Partial)):
        function = inspect.unwrap(node.func) if isinstance(node, Partial) else None
        if inspect.isfunction(function) and is_traced(inspect.getclosurevars(function).nonlocals):
            raise TypeError(
                f"The prior's function {function.__name__} closes over a drawn value; "
                "pass it as an argument, with functools.partial(function, value)."
            )


def draw_instances[Drawn: Environment](prior: Callable[[Array], Drawn], count: int, seed: int | Array = 0) -> Drawn:
    """Draw a batch of problems from a prior. The mean regret over them is the Bayesian regret.

    Args:
        prior: A JAX function from a random key to one instance, such as `Bernoulli(means)`.
        count: The number of instances to draw.
        seed: A whole number from 0 to 2^32 - 1, or a JAX key.

    Returns:
        An environment of the prior's class, with `count` instances.

    >>> draw_instances(lambda key: Bernoulli(jax.random.uniform(key, (5,))), 100).means.shape
    (100, 5)
    """
    key = seed if isinstance(seed, jax.Array) else jax.random.key(whole("seed", seed, 0, 2**32 - 1))

    def draw_instance(key: Array) -> Drawn:
        instance = prior(key)
        if not isinstance(instance, Environment) or instance.instances is not None:
            raise TypeError(f"The prior returned {instance!r:.80}; return one instance, such as jb.Bernoulli(means).")
        _reject_traced_closures(instance)
        return instance

    drawn = stack_instances(draw_instance, jax.random.split(key, whole("count", count, 1, 10**8)))
    if drawn.instances is None:
        raise TypeError(f"{type(drawn).__name__} has no batch of instances; draw arms such as jb.Bernoulli(means).")
    # The precision is chosen when the batch is played.
    with contextlib.suppress(NeedsFloat64):
        drawn.check(1)
    return drawn


def hard_instances(arms: int, horizon: int, gaps: Numbers = (0.25, 0.5, 1, 2, 4, 8)) -> Bernoulli:
    """Bernoulli instances in which one arm leads by gap * sqrt(arms / horizon), capped at 1.

    Gaps of this order are the hardest: too small to detect, yet large enough to matter. The
    means lie either side of 1/2.

    Args:
        arms: The number of arms, at least 2.
        horizon: The number of rounds for which the instances are to be hard.
        gaps: Each instance's lead, in units of sqrt(arms / horizon).

    Returns:
        `Bernoulli` arms with an instance for each gap, in which the first arm is the best.

    >>> hard_instances(arms=4, horizon=400, gaps=[2]).means.round(2).tolist()
    [[0.6, 0.4, 0.4, 0.4]]

    Reference: Audibert and Bubeck (2009), Theorem 1 and the remark after Theorem 6,
    https://enpc.hal.science/hal-00834882.
    """
    arms, horizon = whole("arms", arms, 2, 10**6), whole("horizon", horizon, 1, 10**15)
    gaps = np.atleast_1d(as_floats("gaps", gaps))
    require("gaps", gaps, gaps >= 0, "give a gap of at least 0")
    lead = np.minimum(gaps * math.sqrt(arms / horizon), 1)[:, None]
    return Bernoulli(0.5 + lead * np.where(np.arange(arms) == 0, 0.5, -0.5))
