"""The joint confidence bound on a set of Bernoulli means, which is ESCB's index."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.floats import epsilon, is_double
from jaxbandits.ops import log, log1p, repeat_while, total

_LEAST_PRICE = 1e-30
_MOST_STEPS = 80


class _Search(NamedTuple):
    price: Array
    low: Array
    high: Array
    rank: Array
    searching: Array
    steps: Array


def joint_rank(successes: Array, failures: Array, budget: Array, price: Array) -> tuple[Array, Array]:
    """log(U / (m - U)) for U = sup{sum of q : sum of pulls * kl(mean, q) <= budget}.

    The leading axis holds a set's m arms. For a given Lagrange multiplier, the `price`, each q
    solves a quadratic. Newton steps move the price until the budget is met, inside a bracket;
    from the price that the last round returned, one step is nearly always enough.
    """
    pulls = successes + failures
    means, complements = (successes / pulls, failures / pulls)
    budget = jnp.maximum(budget, 1e-12)
    # The bound is stationary in the price, so 0.02 leaves an error under 2e-4 of the bonus.
    tolerance = 1e-6 if is_double() else 0.02

    def step(search: _Search) -> _Search:
        price = search.price
        weight = price[None] * pulls
        linear = weight + (means - complements)
        product = 4 * means * complements
        root = jnp.sqrt(linear * linear + product)
        gaps = jnp.where(linear > 0, product / (root + linear), root - linear) / 2
        rests = 2 * weight * complements / (weight + 1 + root)
        spent = failures * log1p(jnp.where(failures > 0, gaps / rests, 0))
        spent -= successes * log1p(jnp.where(successes > 0, gaps / means, 0))
        excess = total(spent) - budget
        slope = total(jnp.where(gaps > 0, pulls * gaps / root, 0))
        move = excess / slope

        met = (jnp.abs(excess) <= tolerance * budget) & (jnp.abs(move) <= tolerance)
        floored = (price <= _LEAST_PRICE) & (excess < 0)
        # The dual value, with Newton's estimate of what the next step would take off it.
        slack = jnp.where(floored, 0, -price * excess * jnp.where(met, 1 + move / 2, 1))
        rank = log(total(means + gaps) + slack) - log(jnp.maximum(total(rests) - slack, 0))
        rank = jnp.where(floored, rank - move, rank)

        low, high = jnp.where(excess > 0, price, search.low), jnp.where(excess > 0, search.high, price)
        proposal = jnp.maximum(price * jnp.exp(jnp.clip(move, -3, 3)), _LEAST_PRICE)
        halfway = jnp.clip(jnp.sqrt(low) * jnp.sqrt(high), price / 20, price * 20)
        proposal = jnp.where(met | floored | ((low < proposal) & (proposal < high)), proposal, halfway)
        finished = met | floored | (high <= low * (1 + 4 * epsilon())) | certain
        return _Search(
            jnp.where(search.searching & ~certain, proposal, price),
            low,
            high,
            jnp.where(search.searching, rank, search.rank),
            search.searching & ~finished,
            search.steps + 1,
        )

    certain = total(failures) == 0
    start = _Search(price, jnp.zeros_like(price), jnp.full_like(price, jnp.inf), price, price > 0, jnp.int32(0))
    found = repeat_while(lambda search: search.searching & (search.steps < _MOST_STEPS), step, start)
    return jnp.where(certain, jnp.inf, found.rank), found.price
