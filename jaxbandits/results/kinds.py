"""The quantities that a result holds, and what is known of each: its direction, its range and its sample counts."""

import json
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from jaxbandits.execution.description import plain
from jaxbandits.policies import LUCB
from jaxbandits.pytrees import as_pytree
from jaxbandits.records.watch import NAMED

if TYPE_CHECKING:
    import xarray as xr

Direction = Literal["lower", "higher"]

STOPPING_KINDS = ("stopped", "stopping_time")
_RECORD_DIRECTIONS: dict[str | None, Direction] = {"reward": "higher", "simple_regret": "lower"}
_IDENTIFICATION_DIRECTIONS: dict[str, Direction] = {"stopped": "higher", "stopping_time": "lower"}


def get_specified(result: "xr.Dataset", name: str) -> Any:
    """A field of the result's specification, or None if it is unset."""
    return json.loads(result.attrs["specification"]).get(name)


def kinds_of(result: "xr.Dataset") -> list[str]:
    """What the result has measured of each run: the regrets, the records, and when it stopped."""
    by_run = [str(name) for name, variable in result.data_vars.items() if "run" in variable.dims]
    return [
        name.removeprefix("final_") if _is_final(result, name) else name for name in by_run if name != "final_pulls"
    ]


def _is_final(result: "xr.Dataset", name: str) -> bool:
    return name.startswith("final_") and f"{name.removeprefix('final_')}_mean" in result


def regret_kind(result: "xr.Dataset", kind: str | None = None) -> str:
    """The named regret or record; by default the environment's own kind of regret."""
    kinds = kinds_of(result)
    if kind not in (None, *kinds) or not kinds:
        raise ValueError(f"kind is {kind!r}; this result has {kinds}.")
    default = result.attrs.get("default_kind")
    return kind or (default if default in kinds else kinds[0])


def _get_run_values(result: "xr.Dataset", kind: str) -> "xr.DataArray":
    return result[kind if kind in result else f"final_{kind}"]


def get_value_axes(result: "xr.Dataset", kind: str) -> list[str]:
    """The axes of a record's value, such as the arms of the estimates."""
    dimensions = _get_run_values(result, kind).dims
    return [str(axis) for axis in dimensions if axis not in ("policy", "instance", "run", "time")]


def require_one_number(result: "xr.Dataset", kind: str) -> None:
    for axis in get_value_axes(result, kind):
        raise ValueError(f"{kind} has an entry for each {axis}; pick one with result.isel({axis}=0).")


def _get_records(result: "xr.Dataset") -> dict[str, Any]:
    return dict(get_specified(result, "record") or ())


def is_regret(result: "xr.Dataset", kind: str) -> bool:
    """Whether `kind` is one of the environment's regrets. Earlier releases had two kinds, and no attribute for them."""
    regret_kinds = result.attrs.get("regret_kinds", "regret dynamic_regret").split()
    return kind in regret_kinds and kind not in _get_records(result)


def find_builtin_record(result: "xr.Dataset", kind: str) -> str | None:
    """The name of the built-in function that was recorded as `kind`, or None for any other quantity."""
    recorded = _get_records(result).get(kind)
    return next((name for name, function in NAMED.items() if plain(as_pytree(function)) == recorded), None)


def get_direction(result: "xr.Dataset", kind: str, better: Direction | None = None) -> Direction | None:
    """Which values of `kind` are better: as the user states, or by its definition. None if that is unknown."""
    if better not in (None, *get_args(Direction)):
        raise ValueError(f'better is {better!r:.80}; give "lower" or "higher".')
    if better:
        return better
    if kind in STOPPING_KINDS:
        # A user's rule may detect a failure, which is better late.
        rule = get_specified(result, "stop") or {}
        is_builtin = (rule.get("type") == "GLR" and "code" not in rule) or rule == plain(as_pytree(LUCB.separated))
        return _IDENTIFICATION_DIRECTIONS[kind] if is_builtin else None
    return "lower" if is_regret(result, kind) else _RECORD_DIRECTIONS.get(find_builtin_record(result, kind))


def find_best(means: np.ndarray, direction: Direction | None, is_censored: np.ndarray) -> np.ndarray:
    """The index of the best mean along the last axis, or -1 where it is unknown. A censored mean is a lower bound."""
    best = np.nan_to_num(-means if direction == "higher" else means, nan=np.inf).argmin(-1)
    is_best = np.arange(means.shape[-1]) == best[..., None]
    could_change_order = is_censored & (~is_best if direction == "higher" else is_best)
    is_unknown = could_change_order.any(-1) | np.isnan(means).all(-1) | (direction is None)
    return np.where(is_unknown, -1, best)


def find_censored_runs(result: "xr.Dataset", kind: str) -> np.ndarray:
    """Whether each run's value is only a lower bound, in shape [policy, instance, run]."""
    if kind != "stopping_time":
        return np.zeros([result.sizes[name] for name in ("policy", "instance", "run")], bool)
    is_stopped = result.get("stopped", result[kind] < result.attrs["horizon"])
    return ~is_stopped.transpose("policy", "instance", "run").values


def get_value_counts(result: "xr.Dataset", kind: str) -> "xr.DataArray":
    """The number of runs behind each `{kind}_mean` of keep="statistics".

    Earlier releases did not store it. It is then NaN for a record that can have missing values.
    """
    if f"{kind}_count" in result:
        return result[f"{kind}_count"]
    is_always_defined = (
        is_regret(result, kind)
        or find_builtin_record(result, kind) in ("reward", "simple_regret")
        or result[f"final_{kind}"].dtype.kind != "f"
    )
    means = result[f"{kind}_mean"]
    return means.copy(data=np.full(means.shape, get_specified(result, "runs") if is_always_defined else np.nan))


def infer_range(result: "xr.Dataset", kind: str) -> tuple[float, float]:
    """The limits for an interval of the mean: 0 if no value is negative, and 1 if every value is 0 or 1."""
    values, means = _get_run_values(result, kind).values, result.get(f"{kind}_mean", np.zeros(()))
    if (values < 0).any() or (means < 0).any():
        return -np.inf, np.inf
    is_binary = not ((values > 1).any() or (means > 1).any() or ((values > 0) & (values < 1)).any())
    return 0, 1 if values.dtype == bool or (is_binary and (values == 1).any()) else np.inf
