"""Make policies and environments from the tables of an experiment file."""

import functools
import importlib
import importlib.util
import inspect
import itertools
import math
import sys
import typing
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbandits import actions, environments, families, policies
from jaxbandits.checks import whole
from jaxbandits.data import read_arms, read_log, read_rewards
from jaxbandits.environments import Environment
from jaxbandits.execution.labels import describe, describe_sweep
from jaxbandits.experiments.schema import MOST_VALUES, EnvironmentEntry, File, Prior, at, listed, nearest
from jaxbandits.files import encode_path
from jaxbandits.records import stopping
from jaxbandits.tuning.storage import load_tuning


@functools.cache
def _module_at(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"jaxbandits_user_{len(sys.modules)}", path)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def find(name: Any, package: Any, folder: Path) -> Any:
    """A name in the package, or the user's own as "file.py:Name" or "module:Name"."""
    if not isinstance(name, str):
        raise ValueError(f'type is {name!r}; give a name, such as type = "KLCUCB".')
    source, _, attribute = name.rpartition(":")
    if source.endswith(".py"):
        package = _module_at((folder / encode_path(source)).resolve())
    elif source:
        package = importlib.import_module(source)
    else:
        attribute = attribute.replace("KLUCB", "KLCUCB")
    known = getattr(package, "__all__", None) or [x for x in vars(package) if not x.startswith("_")]
    if attribute not in known:
        raise ValueError(f"unknown type {name!r}; {nearest(attribute, known)}")
    return getattr(package, attribute)


def call(function: Callable[..., Any], arguments: dict[str, Any], siblings: Collection[str] = ()) -> Any:
    """`function(**arguments)`, where an unknown key gets the nearest valid one, its own or a sibling."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments.keys() - parameters:
            raise ValueError(f"unknown key {key!r}; {nearest(key, [*parameters, *siblings])}")
    for key, value in arguments.items():
        if _has_text(value) and key in parameters and _is_numeric(function, parameters[key]):
            raise TypeError(f"{key} is {value!r:.80}, which is text; give a number, true or false, without quotes.")
    return function(**arguments)


def _has_text(value: Any) -> bool:
    return any(map(_has_text, value)) if isinstance(value, list) else isinstance(value, str)


def _is_numeric(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    """Whether the parameter is a `constant`, or is annotated with only numeric and Boolean types."""
    field = getattr(function, "__dataclass_fields__", {}).get(parameter.name)
    types = typing.get_args(parameter.annotation) or [parameter.annotation]
    is_constant = field is not None and "domain" in field.metadata
    return is_constant or all(kind in (bool, int, float, jax.Array, type(None)) for kind in types)


def _variants(table: dict[str, Any], package: Any, folder: Path, place: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """An object for each combination of the table's values, with those values."""
    if "tuned" in table:
        yield from _tuned(table, folder, place)
        return
    with at(place):
        if "type" not in table:
            raise ValueError('the key "type" is missing; add one such as type = "KLCUCB".')
        kind = find(table["type"], package, folder)
    choices: dict[str, list[Any]] = {}
    for key, value in table.items():
        with at(f"{place}.{key}"):
            if isinstance(value, dict) and ("type" in value or "tuned" in value):
                choices[key] = [
                    x for x, _ in _variants(value, families if key == "family" else policies, folder, f"{place}.{key}")
                ]
            elif key not in ("type", "label"):
                choices[key] = listed(value)
    with at(place):
        if (count := math.prod(map(len, choices.values()))) > MOST_VALUES:
            raise ValueError(
                f"this makes {count:,} policies, and the limit is {MOST_VALUES:,}; use fewer values, or tune."
            )
        for combination in itertools.product(*choices.values()):
            arguments = dict(zip(choices, combination, strict=True))
            if inspect.isfunction(kind) and place.endswith((".f", ".psi")):
                yield functools.partial(kind, **arguments), arguments
            else:
                yield call(kind, arguments, ("type", "label")), arguments


def _tuned(table: dict[str, Any], folder: Path, place: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The policy of a saved tuning. Further keys build a policy of the same form, for the user's own code."""
    form = {key: value for key, value in table.items() if key not in ("tuned", "label")}
    for like, arguments in _variants(form, policies, folder, place) if form else [(None, {})]:
        with at(f"{place}.tuned"):
            yield load_tuning(folder / encode_path(table["tuned"]), like).policy, arguments


def build_policies(table: dict[str, Any], folder: Path, place: str) -> Iterator[tuple[str, Any]]:
    """Each policy with its label, in which a key in braces, as in "KL-CUCB {c}", stands for its value."""
    variants = list(_variants(table, policies, folder, place))
    default_labels = describe_sweep([policy for policy, _ in variants])
    for (policy, arguments), default_label in zip(variants, default_labels, strict=True):
        label = str(table.get("label", default_label))
        for key, value in arguments.items():
            label = label.replace(f"{{{key}}}", describe(value))
        yield label, policy


def build_watch(file: File, folder: Path) -> dict[str, Any]:
    """The file's `record` and `stop`, where "mine.py:name" is the user's function."""
    record, stop = file.record, file.stop
    with at("record"):
        if isinstance(record, dict):
            record = {name: find(x, stopping, folder) if ":" in x else x for name, x in record.items()}
    with at("stop"):
        if isinstance(stop, dict):
            stop = call(find(stop.get("type"), stopping, folder), {k: x for k, x in stop.items() if k != "type"})
        elif stop is not None:
            stop = find(stop, stopping, folder)
    return {"record": record, "stop": stop}


def build_actions(entry: EnvironmentEntry, folder: Path) -> Any:
    """A list of sets; a table such as { type = "matchings", rows = 3 }; or the user's maximising function."""
    if isinstance(entry.actions, dict):
        arguments = {key: value for key, value in entry.actions.items() if key != "type"}
        return call(find(entry.actions.get("type"), actions, folder), arguments)
    return find(entry.actions, actions, folder) if isinstance(entry.actions, str) else entry.actions


def with_availability(environment: Environment, entry: EnvironmentEntry, folder: Path) -> Environment:
    if entry.available is None:
        return environment
    available = find(entry.available, environments, folder) if isinstance(entry.available, str) else entry.available
    return environments.Sleeping(environment, available)


def _draw_means(prior: Prior, arms: int, seed: int) -> np.ndarray:
    # The legacy generator is the one whose stream NumPy promises never to change.
    whole("instances * arms", prior.instances * arms, 1, 10**8)
    return getattr(np.random.RandomState(seed), prior.distribution)(prior.a, prior.b, (prior.instances, arms))


def arm_counts(entry: EnvironmentEntry) -> list[int] | list[None]:
    source = entry.grid or entry.hard or entry.prior
    return source.arms if source else [None]


def build_environment(
    entry: EnvironmentEntry, folder: Path, arms: int | None, horizon: int, choose: int, seed: int
) -> Environment:
    arguments, siblings = dict(entry.model_extra or {}), EnvironmentEntry.model_fields
    for file, reader, parameter in (
        (entry.file, read_arms, "path"),
        (entry.rewards, read_rewards, "path"),
        (entry.log, read_log, "source"),
    ):
        if file:
            return call(reader, {parameter: folder / Path(encode_path(file)).expanduser(), **arguments}, siblings)
    if entry.hard:
        return call(
            environments.hard_instances,
            {"arms": arms, "horizon": horizon, "gaps": entry.hard.gaps, **arguments},
            siblings,
        )
    if entry.grid and arms is not None:
        worse = np.arange(whole("grid.arms", arms, 1, 10**6)) >= choose
        arguments["means"] = entry.grid.best - np.outer(entry.grid.gaps, worse)
    if entry.prior and arms is not None:
        arguments["means"] = _draw_means(entry.prior, arms, seed)
    if isinstance(arguments.get("features"), str):
        arguments["features"] = find(arguments["features"], environments, folder)
    return call(find(entry.type, environments, folder), arguments, siblings)
