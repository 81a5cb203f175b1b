"""Describe an experiment completely, in JSON that does not depend on where it ran."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxbandits import families
from jaxbandits.engines.identity import tracer_version
from jaxbandits.environments import Arms, CappedExponential, Cascade, FiniteSupport, PositionBased
from jaxbandits.environments.instances import stack_instances
from jaxbandits.execution.description import plain
from jaxbandits.execution.job import Job
from jaxbandits.game import Game
from jaxbandits.policies import Batched, BayesUCB, Delayed, ExploreThenCommit, Policy, Thompson
from jaxbandits.policies.base import get_inner_policies

if TYPE_CHECKING:
    import xarray as xr

# `differences` shows this key to the user.
_CORRECTED = "a correction to the simulation since release 0.3.0"

# What `plain` says of a user's code. It is compared only where the traces cannot be.
_SOURCE = ("source", "bytecode", "reads", "code")


def _traces(job: Job) -> dict[str, Any] | None:
    """A digest of what each group's own code does, and of the constants that this code filled in."""
    if not any(group.code for group in job.groups):
        return None
    digests = []
    for group in job.groups:
        numbers = b"".join(np.asarray(x, float).tobytes() for policy in group.policies for x in policy.numbers)
        digests.append(hashlib.sha256(group.code.encode() + numbers).hexdigest() if group.code else None)
    return {"digests": digests, "tracer": tracer_version()}


def _describe_policy(policy: Policy, game: Game) -> Any:
    """The policy as plain data, with the values of the defaults that earlier releases defined differently."""

    def fill_defaults(part: Any) -> Any:
        if isinstance(part, BayesUCB):
            alpha, beta = part.assumed(game).prior_given(part.alpha, part.beta)
            return part.replace(alpha=alpha, beta=beta)
        if isinstance(part, Thompson) and isinstance(family := part.assumed(game), families.Bounded):
            return part.replace(family=family)
        return part

    return plain(jax.tree.map(fill_defaults, policy, is_leaf=lambda part: isinstance(part, BayesUCB | Thompson)))


def _parse_specification(text: str) -> dict[str, Any]:
    """Decode the JSON. Only earlier releases stored `Thompson` on `Resampled` arms with no family, for Bernoulli."""

    def fill_family(part: dict[str, Any]) -> dict[str, Any]:
        is_unset = part.get("type") == "Thompson" and part.get("family") is None
        return part | {"family": plain(families.Bernoulli())} if is_unset else part

    return json.loads(text, object_hook=fill_family if '"type": "Resampled"' in text else None)


def _was_wrong_in_earlier_releases(policy: Policy, job: Job) -> bool:
    """Whether runs that release 0.3.0 stored for this policy must not be reused."""
    watch, is_free = job.plan.watch, job.plan.actions is None and not job.plan.environment.rewards.sleeping
    reads_feedback = watch is not None and watch.reads_feedback
    if isinstance(policy, Delayed | Batched) and (reads_feedback or not is_free):
        return True
    if isinstance(policy, ExploreThenCommit) and not is_free:
        return True
    return any(_was_wrong_in_earlier_releases(inner, job) for inner in get_inner_policies(policy))


def specification(job: Job) -> str:
    """Everything that decides the result. Arrays of over 100,000 entries appear as digests."""
    plan, watch = job.plan, job.plan.watch
    is_corrected = any(_was_wrong_in_earlier_releases(policy, job) for policy in job.policies.values())
    return json.dumps(
        {
            "environment": plain(plan.environment),
            "policies": {label: _describe_policy(policy, plan.game) for label, policy in job.policies.items()},
            "engine": job.engine,
            "engines": job.engines(),
            "horizon": plan.horizon,
            "runs": plan.runs,
            "choose": plan.choose,
            "pull": plan.pull,
            "seed": job.seed,
            "times": job.times.tolist(),
            "keep": job.keep,
            "float64": job.double,
            "record": plain([*zip(watch.names, watch.records, strict=True)] or None) if watch else None,
            "stop": plain(watch.stop) if watch else None,
            "actions": plain(actions.maximise or actions.members.T) if (actions := plan.actions) else None,
            "traces": _traces(job),
        }
        | ({_CORRECTED: True} if is_corrected else {})
    )


def _agree(ours: Any, theirs: Any, *, by_source: bool, in_source: bool = False) -> bool:
    """A field that one release lacks counts as unset. A later one also reads more of the source."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        names = ours.keys() & theirs.keys() if in_source else ours.keys() | theirs.keys()
        describes_code = "type" in ours or "function" in ours
        for name in names:
            is_source = describes_code and name in _SOURCE
            if is_source and not (by_source and name in ours and name in theirs):
                continue
            if not _agree(ours.get(name), theirs.get(name), by_source=by_source, in_source=in_source or is_source):
                return False
        return True
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs) and ours != theirs:
        return all(_agree(*pair, by_source=by_source, in_source=in_source) for pair in zip(ours, theirs, strict=True))
    return ours == theirs or json.dumps(ours) == json.dumps(theirs)


def _traced_alike(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return bool(ours.get("traces") and theirs.get("traces")) and ours["traces"]["tracer"] == theirs["traces"]["tracer"]


def differences(first: str, second: str) -> str:
    """The parts in which the first specification is known to differ from the second.

    Users' code is compared by its trace. After an upgrade traces cannot be compared, and its source
    text and the values that it names stand in. With engine="auto", any engine serves.
    """
    ours, theirs = _parse_specification(first), _parse_specification(second)
    traced = _traced_alike(ours, theirs)
    skipped = {"engine", "traces", *["engines"] * (ours.get("engine") == "auto")}
    names = [name for name in ours | theirs if name not in skipped]
    changed = [name for name in names if not _agree(ours.get(name), theirs.get(name), by_source=not traced)]
    if "policies" not in changed and list(ours["policies"]) != list(theirs["policies"]):
        changed.append("policies")
    if traced and not changed and ours["traces"] != theirs["traces"]:
        changed.append("your own code, or a value that it reads")
    return ", ".join(changed)


def remove_policy_labels(specification: str) -> str:
    """The specification with its policies numbered in order."""
    described = json.loads(specification)
    return json.dumps(described | {"policies": dict(enumerate(described["policies"].values()))})


def unlabelled(specification: str) -> str:
    """The specification without the names of its policies and arms, on which no run depends."""
    described = json.loads(remove_policy_labels(specification))
    described["environment"].pop("names", None)
    return json.dumps(described)


def is_certain(first: str, second: str) -> bool:
    """Whether two specifications with no `differences` are proved to give the same runs."""
    ours, theirs = json.loads(first), json.loads(second)
    has_code = any(spec.get("traces") for spec in (ours, theirs))
    return ours["engines"] == theirs["engines"] and (not has_code or _traced_alike(ours, theirs))


def environment_of(result: "xr.Dataset") -> Any:
    """The arms of a result's instances, rebuilt from its specification, for their bounds."""
    described = json.loads(result.attrs["specification"])["environment"]
    rows = np.atleast_1d(result["instance"].values)

    def selected(value: Any, rank: int) -> np.ndarray:
        if isinstance(value, dict):
            raise ValueError("The environment is too large for the result to hold; draw jb.bounds with plot.bound.")
        return np.array(value, ndmin=rank + 1)[rows]

    if json.loads(result.attrs["specification"]).get("actions") is not None:
        raise ValueError("The result has actions=, and the bounds hold only when any arms may be chosen.")
    if described["type"] == "Cascade":
        return Cascade(np.atleast_2d(result["means"].values))
    # Instances drawn from a prior may differ in arguments of which a constructor takes only one.
    with jax.enable_x64(True):
        if described["type"] == "PositionBased":
            means = np.atleast_2d(result["means"].values)
            return stack_instances(PositionBased, means, selected(described["examination"], 1))
        if described["type"] == "FiniteSupport":
            ranks = {"values": 1, "probabilities": 2, "low": 0, "high": 0}
            return stack_instances(
                lambda values, probabilities, low, high: FiniteSupport(values, probabilities, range=(low, high)),
                *(selected(described[name], rank) for name, rank in ranks.items()),
            )
        if described["type"] == "CappedExponential":
            return stack_instances(CappedExponential, selected(described["rates"], 1), selected(described["cap"], 0))
    constants = dict(described.get("family", {}))
    if "means" not in result.coords or constants.get("type") not in families.__all__ or "code" in constants:
        raise ValueError(
            f"The result does not say enough about {described['type']} for a bound; draw one with plot.bound."
        )
    kind = getattr(families, constants.pop("type"))
    arguments = {name: selected(value, 1) if name == "sigma" else value for name, value in constants.items()}
    return Arms(kind() if kind is families.Bernoulli else kind(**arguments), np.atleast_2d(result["means"].values))
