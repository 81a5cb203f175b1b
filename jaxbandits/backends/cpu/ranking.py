"""Choose the best arms without XLA's sort, which is scalar and keeps the loop from being one kernel."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.backends.batch import runs_last
from jaxbandits.backends.cpu.arms import fold, overwrite, put_in_batch, take_in_batch
from jaxbandits.backends.cpu.layout import materialise, materialise_both
from jaxbandits.numerics.arms import GROUP, in_pairs
from jaxbandits.numerics.ranking import ARM_BITS, MOST_IN_ORDER, NO_ARM

# A pass over many arms waits for memory, and does so least if it reads only a few places at once.
_HEAT = 6
# From this many arms, looking up the members of a few heats costs less than further passes over all.
_MANY_ARMS = 384


def top(scores: Array, count: int, priority: Array) -> Array:
    # A score is stored beside its tag, so it must be as wide.
    scores = scores if scores.dtype in (jnp.float32, jnp.float64) else scores.astype(jnp.float32)
    return runs_last(functools.partial(_top, count=count, rank_bits=len(scores).bit_length()))(scores, priority)


def _top(scores: Array, tags: Array, count: int, rank_bits: int) -> Array:
    """`top` for a batch. These may be only some of the arms, and any rank among them all fits in `rank_bits`."""
    if count == 1:
        return _winner(scores, tags)
    if max(_MANY_ARMS, 2 * _HEAT * count) <= len(scores) < NO_ARM:
        return _by_heats(materialise(scores), tags, count, rank_bits)
    if count <= MOST_IN_ORDER:
        return _by_passes(scores, tags, count)
    return _by_threshold(scores, tags, count, rank_bits)


def _as_integers(scores: Array) -> Array:
    """Integers in the order of the floats, with -0 equal to 0. NaN is the greatest; the least is left free."""
    kind = jnp.iinfo(f"int{8 * scores.dtype.itemsize}")
    bits = lax.bitcast_convert_type(scores, kind.dtype)
    return materialise(jnp.where(jnp.isnan(scores), kind.max, jnp.where(bits < 0, kind.min - bits, bits)))


def _numbers(tags: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, tags.shape, 0)


def _nobody(tags: Array) -> int:
    """An arm that does not exist, and a rank above all."""
    return max(NO_ARM, len(tags))


def _heats(keys: Array, tags: Array, size: int) -> tuple[Array, Array]:
    """The largest key in each heat of at most `size` arms, and the largest of its tags, which is -1 for a NaN.

    Heat i has entry i of each slice. Padding would cost a pass, so a few arms run in two heats instead.
    The keys need not be stored, since a single kernel both finds the largest and compares with it.
    """
    heats = -(-len(keys) // size)
    slices = [slice(start, start + heats) for start in (*range(0, len(keys) - heats, heats), len(keys) - heats)]
    best = in_pairs(jnp.maximum, [keys[part] for part in slices])
    return best, in_pairs(jnp.maximum, [jnp.where(keys[part] == best, tags[part], -1) for part in slices])


def _winner(keys: Array, tags: Array) -> Array:
    """The arm with the largest key, or one that does not exist if that key is a NaN."""
    their_tags = tags
    while len(keys) > GROUP:
        keys, their_tags = materialise_both(*_heats(keys, their_tags, _HEAT if len(keys) >= _MANY_ARMS else GROUP))
    best, tag = _heats(keys, their_tags, GROUP)
    if jnp.issubdtype(keys.dtype, jnp.integer):
        tag = jnp.where(best == jnp.iinfo(keys.dtype).max, -1, tag)
    if len(tags) < NO_ARM:
        return materialise(tag & NO_ARM)
    arm = fold(jnp.maximum, -1, jnp.where(tags == materialise(tag), _numbers(tags), -1))
    return materialise(jnp.where(arm < 0, _nobody(tags), arm)[None])


def _by_passes(scores: Array, tags: Array, count: int) -> Array:
    keys = _as_integers(scores)

    def remove_winner(keys: Array, _: None) -> tuple[Array, Array]:
        arm = _winner(keys, tags)
        return put_in_batch(keys, arm, jnp.full_like(keys[:1], jnp.iinfo(keys.dtype).min)), arm[0]

    is_small = count <= 3 and len(keys) <= GROUP
    return materialise(lax.scan(remove_winner, keys, length=count, unroll=is_small)[1])


def _by_heats(scores: Array, tags: Array, count: int, rank_bits: int) -> Array:
    """The best `count` arms all lie in the `count` heats that have the best winners, or among the arms left over."""
    entered = len(scores) // _HEAT * _HEAT

    def top_places(scores: Array, tags: Array) -> Array:
        return _top(scores, materialise(tags & ~NO_ARM | _numbers(tags)), count, rank_bits)

    heats = top_places(*_heats(scores[:entered], tags[:entered], _HEAT))
    members = materialise(heats[None] + jnp.arange(0, entered, entered // _HEAT, jnp.int32)[:, None, None])
    finalists = materialise(jnp.concatenate([members.reshape(_HEAT * count, -1), _numbers(tags)[entered:]]))
    places = top_places(*take_in_batch((scores, tags), finalists))
    # A NaN leaves a heat or a place that does not exist.
    return materialise(jnp.where((heats == NO_ARM) | (places == NO_ARM), NO_ARM, take_in_batch(finalists, places)))


def _threshold(keys: Array, count: int, least: int, bits: int) -> Array:
    """The count-th largest key, found a bit at a time. It is under `least` + 2^bits."""

    def refine(done: Array, found: Array) -> Array:
        trial = materialise(found + (1 << (bits - 1 - done).astype(keys.dtype)))
        return jnp.where(fold(jnp.add, 0, (keys >= trial[None]).astype(keys.dtype)) >= count, trial, found)

    return lax.fori_loop(0, bits, refine, jnp.full_like(keys[0], least))


def _by_threshold(scores: Array, tags: Array, count: int, rank_bits: int) -> Array:
    """A search whose time does not depend on the count, and is a fifth of that of XLA's sort on a CPU."""
    keys, (arms, runs) = _as_integers(scores), scores.shape
    kind = jnp.iinfo(keys.dtype)
    last = _threshold(keys, count, kind.min, kind.bits)
    priorities = tags >> ARM_BITS if arms < NO_ARM else tags
    ranks = materialise(jnp.where(keys == last[None], priorities, jnp.where(keys > last[None], _nobody(tags), -1)))
    lowest = _threshold(ranks, count, 0, rank_bits)

    def append(free: Array, rank: Array) -> tuple[Array, Array]:
        return jnp.where(rank >= lowest, free + runs, free), jnp.where(rank >= lowest, free, count * runs)

    # The arms that are not chosen go to a spare row.
    positions = lax.scan(append, jnp.arange(runs, dtype=jnp.int32), ranks)[1]
    numbers = materialise(jnp.where(keys == kind.max, _nobody(tags), _numbers(tags)))
    return materialise(overwrite(jnp.full((count + 1, runs), _nobody(tags), jnp.int32), positions, numbers)[:count])
