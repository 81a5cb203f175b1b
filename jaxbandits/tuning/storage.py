"""Save and load tunings as JSON, which holds numbers and names and never code."""

import inspect
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandits import families, policies
from jaxbandits.execution.labels import describe
from jaxbandits.files import atomically
from jaxbandits.policies import Policy
from jaxbandits.pytrees import is_number, named_numbers, with_numbers
from jaxbandits.tuning.result import Interval, Tuning, history_of

FORMAT_VERSION = 1

_PACKAGES = {"policies": policies, "families": families}
_INTERVALS = "before", "after", "change"
_FACTS = "objective", "horizon", "rounds", "backend", "stopped"


class _OwnCode(Exception):
    """A part of a policy is the user's, and cannot be rebuilt from a name."""


def _recipe(value: Any) -> Any:
    """The calls of this package's classes that make the value."""
    if value is None or isinstance(value, str | bool):
        return value
    if is_number(value):
        return np.asarray(value).tolist()
    kind = type(value)
    for package_name, package in _PACKAGES.items():
        if getattr(package, kind.__name__, None) is kind:
            arguments = {name: _recipe(getattr(value, name)) for name in inspect.signature(kind).parameters}
            return {"type": f"{package_name}.{kind.__name__}", "arguments": arguments}
    raise _OwnCode


def _build(recipe: Any) -> Any:
    if not isinstance(recipe, dict):
        return recipe
    package_name, _, name = recipe["type"].partition(".")
    package = _PACKAGES[package_name]
    if name not in package.__all__:
        raise KeyError(name)
    return getattr(package, name)(**{key: _build(value) for key, value in recipe["arguments"].items()})


def _listed(arrays: Any) -> dict[str, Any]:
    return {str(name): np.asarray(array).tolist() for name, array in arrays.items()}


def _policy_record(policy: Policy) -> dict[str, Any]:
    try:
        recipe = _recipe(policy)
    except _OwnCode:
        recipe = None
    return {"type": policy.name, "label": describe(policy), "recipe": recipe, "numbers": _listed(named_numbers(policy))}


def _policy(record: dict[str, Any], like: Policy | None, path: Path) -> Policy:
    if like is None:
        if record["recipe"] is None:
            raise ValueError(
                f"{path} holds the constants of {record['label']}, but not your code; "
                "give a policy of the same form as like=, or in an experiment file as type."
            )
        return _build(record["recipe"])
    if not isinstance(like, Policy) or like.name != record["type"]:
        raise ValueError(f"{path} holds the constants of {record['label']}, not of {describe(like)}.")
    if unknown := named_numbers(like).keys() - record["numbers"].keys():
        raise ValueError(f"{path} has no value for {min(unknown)!r}; give a policy of the form {record['label']}.")
    return with_numbers(like, record["numbers"])


def as_record(tuning: Tuning) -> dict[str, Any]:
    """The contents of a tuning's file."""
    return {
        "format_version": FORMAT_VERSION,
        "improved": tuning.improved,
        **{name: getattr(tuning, name) for name in _FACTS},
        **{name: getattr(tuning, name)._asdict() for name in _INTERVALS},
        "found": _listed(tuning.found),
        "policies": {"start": _policy_record(tuning.start), "candidate": _policy_record(tuning.candidate)},
        "history": _listed(tuning.history),
    }


def save_tuning(tuning: Tuning, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a tuning and its policies as JSON, completely or not at all.

    Args:
        tuning: What `tune` returned.
        path: The file to write.
        overwrite: Whether to replace a file that holds anything else.

    >>> import jaxbandits as jb
    >>> tuning = jb.tune(jb.UCB1(), jb.Bernoulli([0.7, 0.5]), horizon=1000, steps=20, runs=64)
    >>> save_tuning(tuning, "ucb1.json")
    >>> load_tuning("ucb1.json").policy.scale == tuning.policy.scale
    True
    """
    if not isinstance(tuning, Tuning):
        raise TypeError(f"tuning is {tuning!r:.80}; give what `tune` returned.")
    path, contents = Path(path).expanduser(), json.dumps(as_record(tuning)).encode()
    if path.exists() and not overwrite and path.read_bytes() != contents:
        raise FileExistsError(f"{path} holds something else. Choose another path, or pass overwrite=True.")
    with atomically(path) as scratch:
        scratch.write_bytes(contents)


def load_tuning(path: str | os.PathLike[str], like: Policy | None = None) -> Tuning:
    """Read what `save_tuning` or `jaxbandits tune` wrote. Its `policy` is the tuned one.

    Args:
        path: The file to read.
        like: A policy of the same form, to take the saved constants. It is needed if any part of
            the policy is your own class, function or network.

    Returns:
        The `Tuning`.
    """
    path = Path(path).expanduser()
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} has format {record['format_version']}; upgrade jaxbandits.")
        fields: dict[str, Any] = {name: record[name] for name in _FACTS}
        fields |= {name: _policy(record["policies"][name], like, path) for name in ("start", "candidate")}
        fields |= {name: Interval(**record[name]) for name in _INTERVALS}
        found = {name: np.array(value)[()] for name, value in record["found"].items()}
        return Tuning(**fields, found=found, history=history_of(record["history"]))
    except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not a whole tuning ({error!r:.80}); give a file from save_tuning.") from None
