"""The shape of an experiment file, and errors that say where it is wrong."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

MOST_VALUES = 100_000


def nearest(name: str, known: Iterable[str]) -> str:
    """A remedy for an unknown name."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower, 1, 0.5)
    return f"did you mean {by_lower[close[0]]!r}?" if close else f"use one of {', '.join(by_lower.values()) or 'none'}."


class Misplaced(ValueError):
    """An error whose message already starts with a place in the file."""


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """Put the place in front of an error that does not have one yet."""
    try:
        yield
    except Misplaced:
        raise
    except ValidationError as errors:
        error = errors.errors()[0]
        steps = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
        message = error["msg"].removeprefix("Value error, ")
        shown = "" if error["type"] in ("value_error", "missing") else f", but it is {error['input']!r:.60}."
        raise Misplaced(f"{(place + steps).lstrip('.') or 'top level'}: {message}{shown}") from None
    except (ValueError, TypeError, OSError, ImportError) as error:
        raise Misplaced(f"{place}: {error}") from None


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(data, dict) and cls.model_config.get("extra") == "forbid":
            for key in data.keys() - keys:
                raise ValueError(f"unknown key {key!r}; {nearest(key, keys)}")
        return data


class Range(_Table):
    """`count` values from one end to the other, both included."""

    start: float = Field(alias="from")
    to: float
    count: int = Field(ge=1, le=MOST_VALUES)
    log: bool = False

    @property
    def values(self) -> list[float]:
        if self.log and min(self.start, self.to) <= 0:
            raise ValueError(f"a range with log = true runs from {self.start:g} to {self.to:g}; give positive ends.")
        return [
            float(f"{x:.12g}") for x in (np.geomspace if self.log else np.linspace)(self.start, self.to, self.count)
        ]


def listed(value: Any) -> Any:
    """The values that one value, a list or a range stands for."""
    if isinstance(value, dict):
        return Range.model_validate(value).values
    if value == []:
        raise ValueError("the list is empty; give at least one value.")
    return value if isinstance(value, list) else [value]


def _whole_values(value: Any) -> Any:
    return sorted({round(x) for x in listed(value)}) if isinstance(value, dict) else listed(value)


Floats = Annotated[list[float], BeforeValidator(listed)]
Wholes = Annotated[list[int], BeforeValidator(_whole_values)]


class Grid(_Table):
    """For each number of arms, an instance for each gap: `choose` arms at `best`, the rest a gap below."""

    arms: Wholes
    gaps: Floats
    best: float = 0.5


class Hard(_Table):
    """For each number of arms, `hard_instances` with these gaps."""

    arms: Wholes
    gaps: Floats


class Prior(_Table):
    """Means drawn independently: Beta(a, b), uniform from a to b, or normal with mean a and deviation b."""

    distribution: Literal["beta", "uniform", "normal"]
    a: float
    b: float
    arms: Wholes
    instances: int = Field(ge=1, le=10**7)


class Sizes(_Table):
    """What the top of the file sets, and an environment may set for itself."""

    horizon: Wholes | None = None
    choose: Wholes | None = None
    pull: Wholes | None = None
    runs: int | None = None


SOURCES = ("grid", "hard", "prior", "file", "rewards", "log", "scenario")


class EnvironmentEntry(Sizes):
    """Further keys go to the class that `type` names, or to the reader of `file`, `rewards` or `log`."""

    model_config = ConfigDict(extra="allow")

    name: str | None = None
    type: str = "Bernoulli"
    actions: str | list[list[int | str]] | dict[str, Any] | None = None
    available: str | float | list[float] | list[list[bool]] | None = None
    grid: Grid | None = None
    hard: Hard | None = None
    prior: Prior | None = None
    file: str | None = None
    rewards: str | None = None
    log: str | None = None
    scenario: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [source for source in SOURCES if getattr(self, source) is not None]
        if len(given) > 1 or ("type" in self.model_fields_set and {*given} - {"grid", "prior"}):
            raise ValueError(
                f"{' and '.join([*given, 'type'][:2])} do not go together; give each its own [[environments]]."
            )
        return self


class Tune(_Table):
    """The arguments of `tune`."""

    params: Annotated[list[str], BeforeValidator(listed)] | None = None
    steps: int | None = None
    runs: int | None = None
    objective: Literal["mean", "worst", "cvar", "mean-cvar"] | None = None
    tail: float | None = None
    risk_aversion: float | None = None
    record: str | None = None
    tolerance: float | None = None
    budget: float | None = None
    estimator: Literal["auto", "pairs", "directions", "score"] | None = None
    width: float | None = None


class File(Sizes):
    """`quick` replaces keys of the top level for a trial at a small size."""

    environments: list[EnvironmentEntry] = Field(min_length=1)
    policies: list[dict[str, Any]] = Field(min_length=1)
    seed: int = 0
    times: Wholes | None = None
    engine: Literal["auto", "scan", "leap"] = "auto"
    keep: Literal["runs", "statistics"] = "runs"
    backend: Literal["auto", "xla", "cuda", "reference"] = "auto"
    record: str | list[str] | dict[str, str] | None = None
    stop: str | dict[str, Any] | None = None
    tune: Tune | None = None
    quick: dict[str, Any] = {}
