"""Leaping for Beta Thompson sampling, by thinning.

A threshold separates the m leading arms from their rivals. A round departs from the leaders only
if some draw crosses it, and a Chernoff bound caps each arm's chance of that over a whole block.
Each arm is flagged at that rate. Rounds with no flag are skipped. In a flagged round, a proposal
from the tail is accepted with just the probability that restores the arm's true distribution.

Everything is in log-odds, where the Beta density is log-concave.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.families.quantile import log_density
from jaxbandits.game import Game
from jaxbandits.numerics.continuous import logit_beta
from jaxbandits.numerics.floats import stirling_series
from jaxbandits.numerics.keys import Stream, fraction
from jaxbandits.ops import expm1, largest, log, log1p, repeat_while, top, total
from jaxbandits.policies.ranking import is_chosen

# With more flags a round than this, plain rounds are cheaper.
_MOST_FLAGS = 0.25


class Flags(NamedTuple):
    """The flagged round that comes next, if any arm is `raised`."""

    raised: Array
    leading: Array
    threshold: Array
    log_rates: Array

    @classmethod
    def none(cls, arms: int) -> "Flags":
        return cls(jnp.zeros(arms, bool), jnp.zeros(arms, bool), jnp.zeros(()), jnp.zeros(arms))


def _fall(alpha: Array, beta: Array, x: Array) -> Array:
    """How far the log-density at x lies below its peak."""
    return -log_density(alpha, beta, x - log(alpha / beta))


def _slope(alpha: Array, beta: Array, x: Array) -> Array:
    """The slope of the log-density at x."""
    return alpha * jax.nn.sigmoid(-x) - beta * jax.nn.sigmoid(x)


def _log_peak(alpha: Array, beta: Array) -> Array:
    def stirling_error(x: Array) -> Array:
        # Ten steps of the recurrence reach the range of the series.
        shifted = x + 10
        product = lax.fori_loop(0, 10, lambda i, product: product * ((x + i) / shifted), jnp.ones_like(x), unroll=True)
        return stirling_series(shifted) + (x - 0.5) * log1p(10 / x) - 10 - log(product)

    size = alpha + beta
    return (
        log(alpha * beta / (2 * jnp.pi * size)) / 2
        + stirling_error(size)
        - stirling_error(alpha)
        - stirling_error(beta)
    )


def _plan(alpha: Array, beta: Array, trials: int, game: Game, stream: Stream) -> tuple[Array, Array, Array, Flags]:
    """The leaders, whether a block is worthwhile, its rounds before any flag, and the flags after them."""
    peaks, spreads = log(alpha / beta), jnp.sqrt(1 / alpha + 1 / beta)
    leaders = top(peaks, game.choose, game.priority)
    leading = is_chosen(leaders, game)

    def least(values: Array, among: Array) -> Array:
        return -largest(jnp.where(among, -values, -jnp.inf))

    # These choices affect only the speed. Leaders stay `margin` deviations clear of the threshold.
    margin = jnp.sqrt(2 * log(least(alpha + beta, leading) + 2))
    slack = jnp.minimum(least(spreads, ~leading) / margin, 1)
    threshold = least(peaks - jnp.maximum((margin + 0.5) * spreads, slack), leading)
    rounds = jnp.floor(least(beta * expm1(peaks - margin * spreads - threshold), leading) / trials)

    # Only leaders are pulled in the block, and failures alone bring them nearer the threshold.
    worst = jnp.where(leading, beta + rounds * trials, beta)
    log_rates = -_fall(alpha, worst, threshold)
    inward = jnp.where(leading, 1, -1) * _slope(alpha, worst, threshold)
    # With such a slope, the tangent's tail has less mass than the Chernoff bound, throughout the block.
    covered = (inward >= 1) & (2 * jnp.pi * inward**2 >= alpha * worst / (alpha + worst))
    rates = jnp.exp(log_rates)
    worthwhile = (total(jnp.where(covered, rates, 1)) < _MOST_FLAGS) & (rounds >= 1)

    arrivals = log(stream.at(jnp.arange(game.arms, dtype=jnp.int32)).uniform()) / jnp.minimum(log1p(-rates), -1e-300)
    quiet = jnp.floor(-largest(-arrivals))
    raised = (arrivals < quiet + 1) & (quiet < rounds) & worthwhile
    return leaders, worthwhile, jnp.minimum(quiet, rounds), Flags(raised, leading, threshold, log_rates)


def _draws(alpha: Array, beta: Array, flags: Flags, flagged: Array, stream: Stream) -> Array:
    """Every arm's posterior draw, given the flags if the round is `flagged`."""
    first, second, third, fourth = stream.at(0).words(jnp.arange(len(alpha), dtype=jnp.int32))
    depth, slope = -log(fraction(first, second)), _slope(alpha, beta, flags.threshold)
    proposal = flags.threshold - depth / slope
    log_chance = _log_peak(alpha, beta) - _fall(alpha, beta, proposal) + depth - log(jnp.abs(slope)) - flags.log_rates
    crossed = flags.raised & (log(fraction(third, fourth)) < log_chance)

    def redraw(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, draws, done = state
        fresh = logit_beta(stream.at(number), alpha, beta)
        return (
            number + 1,
            jnp.where(done, draws, fresh),
            done | ~flagged | ((fresh > flags.threshold) == flags.leading),
        )

    start = jnp.int32(1), proposal, crossed
    return repeat_while(lambda state: ~state[2], redraw, start)[1]


def thinned_block(
    alpha: Array, beta: Array, trials: int, flags: Flags, game: Game, room: Array, stream: Stream
) -> tuple[Array, Array, Flags]:
    """The arms to choose, for how many rounds, and the flags for the round after those."""
    flagged = total(flags.raised.astype(jnp.int32)) > 0
    leaders, worthwhile, quiet, planned = _plan(alpha, beta, trials, game, stream.at(0))
    drawn = top(_draws(alpha, beta, flags, flagged, stream.at(1)), game.choose, game.priority)
    skips = worthwhile & ~flagged
    # A flag beyond a recorded time is dropped. Arrivals have no memory, so the next block redraws it.
    raised = planned.raised & skips & (quiet < room.astype(float))
    return jnp.where(skips, leaders, drawn), jnp.where(skips, quiet, 1).astype(int), planned._replace(raised=raised)
