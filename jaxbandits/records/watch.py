"""The records and the stopping rule that a simulation was asked for."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxbandits.checks import NeedsFloat64
from jaxbandits.game import Game
from jaxbandits.numerics.floats import is_double
from jaxbandits.ops import total
from jaxbandits.policies import LUCB
from jaxbandits.pytrees import as_pytree
from jaxbandits.records.run import Run
from jaxbandits.records.stopping import GLR

Record = Callable[[Run], Any]
Records = str | Sequence[str] | Mapping[str, Record | str] | None
"""Names of built-in records, or functions of a run by name."""
Stop = Callable[[Run], Any] | None


def reward(run: Run) -> Array:
    """The total paid so far."""
    return total(run.paid.total)


def estimates(run: Run) -> Array:
    """Each arm's sample mean, which is NaN before its first pull."""
    return run.statistics.mean


def recommendation(run: Run) -> Array:
    """The recommended arm's position; or, choosing several, their positions in increasing order."""
    arms = run.recommendation
    return arms[0] if len(arms) == 1 else jnp.sort(arms)


def simple_regret(run: Run) -> Array:
    """The sum of the best means less that of the recommended arms' means."""
    return run.game.over_all_rounds.shortfall(run.gaps, run.recommendation)


NAMED = {record.__name__: record for record in (reward, estimates, recommendation, simple_regret)}

# A result already has these, as dimensions, coordinates or variables.
_TAKEN = frozenset(
    """policy instance run time arm slot kind engine backend means pulls final_pulls mean_final_pulls advantages
    strong_regret weak_regret stopped stopping_time in_any_best_set in_every_best_set""".split()  # noqa: SIM905
)


class Watch(eqx.Module):
    """With `rounds`, a run also keeps its last round for the records to see."""

    names: tuple[str, ...] = eqx.field(static=True)
    records: tuple[Record, ...]
    stop: Stop
    rounds: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, record: Records, stop: Stop, regret_kinds: Sequence[str], *, rounds: bool = False) -> "Watch | None":
        """None if nothing is asked for, so that such a job pays nothing."""
        if callable(record):
            raise TypeError('record is a function; give it a name, as in record={"mine": function}.')
        if not isinstance(record, Mapping):
            record = {name: name for name in ([record] if isinstance(record, str) else record or ())}
        if isinstance(stop, type) or not (stop is None or callable(stop)):
            raise TypeError(f"stop is {stop!r:.80}; give a function of a run, or a rule such as jb.GLR(0.05).")
        # The regrets are always recorded.
        wanted = {
            name: function for name, function in record.items() if not (name == function and name in regret_kinds)
        }
        for name, function in wanted.items():
            if not callable(function) and function not in NAMED:
                raise ValueError(f"record has {function!r:.80}; give one of {list(NAMED)}, or a dict of functions.")
            _check_name(name, {*regret_kinds, *wanted} - {name}, regret_kinds)
        functions = tuple(as_pytree(NAMED[x] if isinstance(x, str) else x) for x in wanted.values())
        return cls(tuple(wanted), functions, as_pytree(stop), rounds) if wanted or stop is not None else None

    @property
    def reads_feedback(self) -> bool:
        """Whether anything can read `run.statistics`. The record `reward` reads only `run.paid`."""
        return self.rounds or self.stop is not None or any(getattr(x, "func", x) is not reward for x in self.records)

    def require_precision(self, game: Game) -> None:
        """Raise NeedsFloat64 if float32 would round a sum or a mean of rewards by over 1% of its sampling error."""
        if is_double() or game.rewards.relative_offset * math.sqrt(game.horizon) <= 1e5:
            return
        # These read only the rewards less their origin.
        precise = recommendation, simple_regret, LUCB.separated, None
        functions = (getattr(function, "func", function) for function in (*self.records, self.stop))
        if not all(isinstance(function, GLR) or any(function is x for x in precise) for function in functions):
            raise NeedsFloat64(
                f"A record or a stopping rule cannot resolve rewards that lie {game.rewards.relative_offset:.0g} "
                "times their spread from 0"
            )

    def values(self, run: Run) -> dict[str, Array]:
        return {name: jnp.asarray(record(run)) for name, record in zip(self.names, self.records, strict=True)}

    def stops(self, run: Run) -> Array:
        assert self.stop is not None
        verdict = jnp.asarray(self.stop(run))
        if verdict.shape or verdict.dtype != bool:
            raise TypeError(
                f"stop returned {verdict.dtype} of shape {verdict.shape}; return one truth value, "
                "as in `run.statistics.pulls.max() >= 100`."
            )
        return verdict


def _check_name(name: Any, others: set[str], regret_kinds: Sequence[str]) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"record has the name {name!r:.80}; use letters, digits and underscores.")
    patterns = "{}_mean", "{}_std", "{}_squares", "{}_count", "final_{}"
    derived = {pattern.format(other) for other in others for pattern in patterns}
    if name in {*_TAKEN, *regret_kinds, *derived} or name.startswith("sum_"):
        raise ValueError(f"record has the name {name!r}, which the result uses for something else; choose another.")
