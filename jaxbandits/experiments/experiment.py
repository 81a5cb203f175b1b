"""An experiment file, expanded into the simulations that it asks for."""

import dataclasses
import itertools
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxbandits.environments import Environment
from jaxbandits.execution.job import Job
from jaxbandits.execution.labels import distinct
from jaxbandits.experiments.building import (
    arm_counts,
    build_actions,
    build_environment,
    build_policies,
    build_watch,
    call,
    with_availability,
)
from jaxbandits.experiments.scenarios import scenario
from jaxbandits.experiments.schema import EnvironmentEntry, File, Misplaced, Sizes, at

_MOST_CASES = 10_000


@dataclasses.dataclass(frozen=True)
class Case:
    """One environment at one size, checked against every policy. `name` is safe as a file's."""

    name: str
    job: Job
    from_prior: bool


@dataclasses.dataclass(frozen=True)
class Experiment:
    settings: File
    cases: list[Case]


def _sizes(entry: EnvironmentEntry, file: File, published: dict[str, Any]) -> dict[str, list[Any]]:
    """An environment's own sizes come first, then the file's, then those of its scenario."""
    defaults = {"horizon": published.get("horizon"), "choose": published.get("choose", 1), "pull": None}
    sizes = {name: getattr(entry, name) or getattr(file, name) or [default] for name, default in defaults.items()}
    if sizes["horizon"] == [None]:
        raise ValueError("there is no horizon; add one here or at the top of the file.")
    return {"arms": arm_counts(entry), **sizes}


def _sanitise_name(name: str) -> str:
    """The name in NFC, with an underscore for each run of characters other than letters, marks, digits and hyphens."""
    name = unicodedata.normalize("NFC", name)
    marks = "".join(character for character in name if unicodedata.category(character).startswith("M"))
    return re.sub(rf"[^\w{marks}-]+", "_", name)[:60]


def _cases(entry: EnvironmentEntry, number: int, file: File, policies: dict[str, Any], folder: Path) -> Iterator[Case]:
    published = scenario(entry.scenario) if entry.scenario else {}
    if published:
        call(lambda: None, entry.model_extra or {}, EnvironmentEntry.model_fields)
    sizes = _sizes(entry, file, published)
    stem = (
        entry.name or entry.scenario or Path(entry.file or entry.rewards or entry.log or f"environment-{number}").stem
    )
    for count, (arms, horizon, choose, pull) in enumerate(itertools.product(*sizes.values())):
        if count == _MOST_CASES:
            raise ValueError(f"this makes over {_MOST_CASES:,} simulations; use fewer sizes.")
        environment: Environment = published.get("environment") or build_environment(
            entry, folder, arms, horizon, choose, file.seed
        )
        environment = with_availability(environment, entry, folder)
        varying = [
            f"{name}-{value}"
            for name, value in zip(sizes, (arms, horizon, choose, pull), strict=True)
            if len(sizes[name]) > 1
        ]
        runs = next((x for x in (entry.runs, file.runs) if x is not None), 100)
        options = file.model_dump(include={"seed", "times", "engine", "keep", "backend"}) | build_watch(file, folder)
        options["actions"] = build_actions(entry, folder)
        job = Job.of(environment, policies, horizon=horizon, runs=runs, choose=choose, pull=pull, **options)
        yield Case("-".join([_sanitise_name(stem), *varying]), job, entry.prior is not None)


def read_experiment(path: Path, *, quick: bool = False) -> Experiment:
    """Read and check the whole file, so that nothing fails after hours of work."""
    try:
        data = tomllib.loads(path.read_text("utf-8-sig"))
        with at(""):
            file = File.model_validate(data)
            if quick:
                # A quick size also replaces the sizes that the file's environments set for themselves.
                sizes = {name: size for name, size in file.quick.items() if name in Sizes.model_fields}
                file = File.model_validate(
                    data | {"environments": [entry | sizes for entry in data["environments"]]} | file.quick
                )
        tables = enumerate(file.policies, 1)
        policies = distinct(
            [pair for number, table in tables for pair in build_policies(table, path.parent, f"policies[{number}]")]
        )
        cases: dict[str, Case] = {}
        for number, entry in enumerate(file.environments, 1):
            with at(f"environments[{number}]"):
                for case in _cases(entry, number, file, policies, path.parent):
                    if cases.setdefault(case.name.casefold(), case) is not case:
                        raise ValueError(f"its result would also be named {case.name!r}; give it a name of its own.")
    except UnicodeError:
        raise ValueError(f"{path} is not utf-8 text; save it as UTF-8.") from None
    except (Misplaced, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"{path}: {error}") from None
    return Experiment(file, list(cases.values()))
