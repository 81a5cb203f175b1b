"""One round of one run, and what is kept of the run at a recorded time."""

import dataclasses
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.engines.assertions import assert_same_state_types, assert_shape
from jaxbandits.engines.lanes import Lane, Snapshot
from jaxbandits.engines.mistakes import has_users_code
from jaxbandits.environments import Outcome, Truth, Turn
from jaxbandits.families import Statistics
from jaxbandits.game import Choice, Feedback, Game
from jaxbandits.numerics.sums import Sum
from jaxbandits.ops import largest, put, take, total, when
from jaxbandits.policies.arrivals import create_observer, get_arrived_statistics
from jaxbandits.records.run import Observations, Round, Run


class RunState(NamedTuple):
    """One run's changing parts. Those that nobody needs are None.

    A stopped run plays on while others of its batch have not stopped, but only its `final`
    snapshot is reported.
    """

    policy: Any
    environment: Any
    pulls: Array | None
    chosen: Array | None
    seen: Statistics | None = None
    last: Round | None = None
    final: Snapshot | None = None
    regret: Sum | None = None
    observer: Any = None
    """The state from which the feedback that has arrived is read, if the policy gets it late."""

    def pull_counts(self, lane: Lane) -> Array:
        return cast(Array, lane.policy.pull_counts(self.policy)) if self.pulls is None else self.pulls

    def after_pulls(self, arms: Array, counts: Array, rewards: Array, pulls: Array | int = 1) -> "RunState":
        """The run once arms with these earlier `counts` have had more pulls, which paid `rewards` in all."""
        return self._replace(
            pulls=None if self.pulls is None else put(self.pulls, arms, counts + pulls),
            seen=None if self.seen is None else self.seen.observe_at(arms, rewards, pulls),
        )


def shown_game(lane: Lane, world: Any, t: Array) -> Game:
    """The game as the policy sees it in round t, when the environment has this state."""
    environment = lane.environment
    context = environment.show(world, lane.game, t, lane.randomness.pulls.branch(1).at(t).key)
    if (context.available is not None) != lane.game.rewards.sleeping:
        raise ValueError("An environment shows `available` exactly if its Rewards say sleeping=True; make them agree.")
    if has_users_code(environment):
        method_name, arm_count = f"{type(environment).__name__}.show", lane.game.arms
        assert_shape(context.available, (arm_count,), f"{method_name} must give `available` an entry for each arm.")
        assert_shape(context.features, (arm_count, None), f"{method_name} must give `features` a row for each arm.")
    game = dataclasses.replace(lane.game, **context._asdict())

    def standings(t: Array) -> Array:
        if (truth := environment.truth(game, t)) is None:
            raise ValueError(
                f"{lane.policy.name} needs arms that have means, unlike {type(environment).__name__}; leave it out."
            )
        return truth.gaps

    return dataclasses.replace(game, standings=standings) if lane.policy.clairvoyant else game


def begin_run(lane: Lane, *, variance: bool = True) -> RunState:
    game, zeros, watch = lane.game, jnp.zeros(lane.game.arms, int), lane.watch
    world = lane.environment.init(game, lane.randomness.pulls.branch(3).key)
    state = lane.policy.init(shown_game(lane, world, jnp.zeros((), int)), lane.randomness.update.at(jnp.int32(-1)).key)
    is_additive = lane.environment.additive is not None
    run = RunState(
        state,
        world,
        pulls=zeros if lane.policy.pull_counts(state) is None else None,
        chosen=None if is_additive and game.pull == game.choose else zeros,
        regret=None if is_additive else Sum.zeros(()),
    )
    if watch is None:
        return run
    run = run._replace(seen=Statistics.empty(game.arms, binary=game.rewards.binary, variance=variance))
    if watch.reads_feedback and (observer := create_observer(lane.policy)):
        run = run._replace(observer=observer.init(game, lane.randomness.update.key))
    if watch.rounds:
        by_arm = jnp.zeros(game.arms)
        run = run._replace(last=Round(jnp.zeros(game.choose, jnp.int32), jnp.zeros(game.choose), by_arm, by_arm))
    if watch.stop is not None:
        run = run._replace(final=snapshot(lane, run, jnp.zeros((), int))._replace(stopped_at=jnp.zeros((), int)))
    return run


def decide(lane: Lane, game: Game, run: RunState, t: Array) -> Choice:
    """The policy's choice in round t. One that breaks the game's limits gets arms that do not exist."""
    policy = lane.policy
    choice = policy.select(run.policy, game, t, lane.randomness.select.at(t).key)
    if not isinstance(choice, Choice):
        raise TypeError(f"{policy.name}.select returned a {type(choice).__name__}; return jb.Choice(arms).")
    if jnp.shape(choice.arms) != (game.choose,):
        raise ValueError(
            f"{policy.name} chose arms of shape {jnp.shape(choice.arms)}; return {game.choose} of them, as a vector."
        )
    arms = jnp.asarray(choice.arms, jnp.int32)
    # The check costs as much as a choice, and the library's own policies keep to the limits by construction.
    if not game.is_free and has_users_code(policy):
        arms = jnp.where(_is_allowed(arms, game), arms, game.arms)
    return choice._replace(arms=arms)


def _is_allowed(arms: Array, game: Game) -> Array | bool:
    if game.available is not None:
        available = game.available.astype(jnp.int32)
        return total(take(available, arms)) == jnp.minimum(total(available), game.choose)
    if game.actions is not None and game.actions.sets is not None:
        return largest(game.actions.sums(game.marks(arms).astype(float))) == game.choose
    return True


def explain(lane: Lane, game: Game, run: RunState, t: Array, missing: float = jnp.nan) -> tuple[Array, Array]:
    """Each arm's score in round t, in the rewards' units, and its probability; `missing` if the policy has none."""
    policy, rewards = lane.policy, game.rewards
    scores, probabilities = policy.explain(run.policy, game, t, lane.randomness.select.at(t).key)
    if has_users_code(policy):
        for name, values in {"scores": scores, "probabilities": probabilities}.items():
            assert_shape(values, (game.arms,), f"{policy.name}.explain must return {name} for all arms, or None.")
    if scores is not None and policy.scores_in_reward_units and (units := policy.reward_units(game)) != "raw":
        low, high, _ = rewards.as_paid
        scores = lane.origin + (low + (high - low) * scores if units == "unit" else scores)
    blank = jnp.full(game.arms, missing, float)
    return blank if scores is None else scores, blank if probabilities is None else probabilities


def _step(lane: Lane, game: Game, run: RunState, choice: Choice, t: Array) -> tuple[Any, Outcome]:
    """The environment's answer to a choice, checked."""
    environment, name = lane.environment, type(lane.environment).__name__
    turn = Turn(t, choice.arms, run.pull_counts(lane), choice.in_order, lane.randomness.rewards, lane.randomness.pulls)
    answer = environment.step(run.environment, game, turn)
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Outcome)):
        raise TypeError(f"{name}.step returned a {type(answer).__name__}; return its state and a jb.Outcome.")
    world, outcome = answer
    if jnp.shape(outcome.rewards) != (game.pull,):
        remedy = "" if game.pull == game.choose else " `turn.pulled(game)` says which arms are pulled."
        raise TypeError(
            f"{name}.step must return its state and a jb.Outcome with {game.pull} rewards, one for each pull.{remedy}"
        )
    if run.regret is not None and (outcome.regret is None or jnp.ndim(outcome.regret)):
        raise TypeError(f"{name}.step's Outcome needs the round's regret, as one number.")
    outcome = outcome._replace(rewards=jnp.asarray(outcome.rewards, float))
    if run.regret is not None and has_users_code(environment):
        _require_same_types(name, run.environment, world)
        # Policies would clip or round such a reward unnoticed, so it makes the regret NaN, which `simulate` reports.
        sound = game.rewards.allows(outcome.rewards)
        if outcome.seen is not None:
            sound |= ~jnp.asarray(outcome.seen, bool)
        outcome = outcome._replace(regret=jnp.where(sound.all(), jnp.asarray(outcome.regret, float), jnp.nan))
    return world, outcome


def _require_same_types(name: str, before: Any, after: Any) -> None:
    def described(state: Any) -> Any:
        return jax.tree.map(lambda x: f"{jnp.result_type(x)}{list(jnp.shape(x))}", state)

    # JAX gives a Python number whichever type the loop needs.
    has_python_numbers = any(jax.typeof(x).weak_type for x in jax.tree.leaves((before, after)))
    if not has_python_numbers and described(before) != described(after):
        raise TypeError(
            f"{name}.step turned a state of {described(before)!s:.200} into {described(after)!s:.200}; "
            "return the same shapes and types as init does."
        )


def play_round(lane: Lane, run: RunState, t: Array) -> RunState:
    """Play round t of one run."""
    policy, game = lane.policy, shown_game(lane, run.environment, t)
    choice = decide(lane, game, run, t)
    world, (rewards, regret, seen, slots) = _step(lane, game, run, choice, t)
    if run.chosen is not None:
        run = run._replace(chosen=put(run.chosen, choice.arms, take(run.chosen, choice.arms) + 1))
    if run.regret is not None:
        run = run._replace(regret=run.regret.add(jnp.asarray(regret, float)))
    if run.last is not None:
        shown = jnp.where(True if seen is None else seen, rewards + lane.origin, jnp.nan)
        by_slot = shown if slots is None else put(jnp.full(game.choose, jnp.nan), slots, shown)
        run = run._replace(last=Round(choice.arms, by_slot, *explain(lane, game, run, t)))

    pulled, probabilities = choice.arms, choice.probabilities
    if slots is not None:
        pulled, probabilities = take((pulled, probabilities), slots)
    counts, features = take((run.pull_counts(lane), game.features), pulled)
    given = lane.in_policy_units(rewards)
    if seen is not None:
        # Writing to an arm that does not exist changes nothing.
        pulled, given = jnp.where(seen, pulled, game.arms), jnp.where(seen, given, 0)

    state = run.policy if choice.state is None else choice.state
    state = policy.update(
        state, game, t, Feedback(pulled, given, probabilities, features), lane.randomness.update.at(t).key
    )
    if jax.tree.structure(state) != jax.tree.structure(run.policy):
        raise TypeError(f"{policy.name}.update returned {state!r:.80}; return a state like the one from init.")
    if has_users_code(policy):
        assert_same_state_types(policy.name, run.policy, state)
    run = run.after_pulls(pulled, counts, rewards)._replace(policy=state, environment=world)
    if run.observer is not None and (observer := create_observer(policy)):
        key = lane.randomness.update.at(t).key
        run = run._replace(observer=observer.update(run.observer, lane.game, t, Feedback(pulled, rewards), key))
    return run if run.final is None else _stop_if_due(lane, run, t + 1)


def _stop_if_due(lane: Lane, run: RunState, t: Array) -> RunState:
    assert lane.watch is not None
    assert run.final is not None
    due = (run.final.stopped_at == 0) & lane.watch.stops(view(lane, run, t, with_truth=False))
    going = run._replace(final=None)
    return run._replace(final=when(due, lambda _: snapshot(lane, going, t)._replace(stopped_at=t), run.final))


def view(lane: Lane, run: RunState, t: Array, *, with_truth: bool) -> Run:
    """The run as users' functions see it."""
    assert run.seen is not None
    game = lane.game
    arrived = run.seen if run.observer is None else get_arrived_statistics(run.observer)

    last = jnp.maximum(t - 1, 0)

    def recommend() -> Array:
        features = shown_game(lane, run.environment, last).features
        arms = lane.policy.recommend(run.policy, dataclasses.replace(game.over_all_rounds, features=features))
        means = jnp.where(arrived.pulls > 0, arrived.mean, -jnp.inf)
        return game.over_all_rounds.best(means) if arms is None else arms

    def reveal() -> Truth | None:
        return lane.environment.truth(shown_game(lane, run.environment, last), last)

    statistics, paid = Observations(arrived, lane.origin), Observations(run.seen, lane.origin)
    return Run(t, statistics, paid, run.policy, game, lane.policy, recommend, reveal if with_truth else None, run.last)


def snapshot(lane: Lane, run: RunState, t: Array) -> Snapshot:
    """What is kept of the run after t rounds."""
    values = None if lane.watch is None else lane.watch.values(view(lane, run, t, with_truth=True))
    additive = lane.environment.additive
    tally = None if additive is None else additive.tally(run.environment)
    now = Snapshot(run.pull_counts(lane), run.chosen, tally, values, regret=run.regret and run.regret.value)
    if run.final is None:
        return now
    stopped_at: Any = run.final.stopped_at
    return jax.tree.map(
        lambda then, now: jnp.where(stopped_at > 0, then, now), run.final, now._replace(stopped_at=stopped_at)
    )
