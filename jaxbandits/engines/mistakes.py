"""Turn the errors that JAX gives for ordinary Python into short ones that point at the user's line."""

import contextlib
import dataclasses
import functools
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import equinox as eqx
import jax

_LIBRARY_FOLDERS = (str(Path(__file__).parents[1]) + "/", *map(sysconfig.get_path, ("stdlib", "purelib")), "<frozen")
_REMEDIES = {
    jax.errors.TracerBoolConversionError: (
        "uses an array as a truth value, as `if`, `and`, `or`, `max` and `min` do. "
        "Write jnp.where(condition, a, b), `&`, `|`, jnp.maximum or jnp.minimum"
    ),
    jax.errors.TracerArrayConversionError: (
        "hands an array to NumPy. Write jnp.sqrt for np.sqrt, and so on, and index jnp.asarray(table)"
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses an array as a Python integer. Index jnp.asarray(values), and loop with jax.lax.fori_loop"
    ),
    jax.errors.ConcretizationTypeError: (
        "needs a Python number, as `math` and `int` do. Write jnp.log for math.log, and x.astype(int) for int(x)"
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a Boolean array, which makes a shape depend on values. Write jnp.where(mask, x, 0)"
    ),
}
# JAX raises a plain TypeError or IndexError for a traced shape or slice bound.
_TRACED_SIZE = re.compile(r"Shapes must be .*concrete|slice indices must|Slice entries must be static", re.DOTALL)
_SIZE_REMEDY = (
    "needs a fixed integer for a shape or a slice, such as game.arms or a field `size: int = eqx.field(static=True)`. "
    "For x[:t], write jnp.where(jnp.arange(len(x)) < t, x, 0)"
)
_HORIZON_REMEDY = (
    "needs a Python number, but game.horizon is a float array. For a shape, add a field "
    "`size: int = eqx.field(static=True)`; in a formula, write jnp.log(game.horizon) and so on"
)
# These may rightly return nothing.
_OPTIONAL = ("cache", "check", "init", "pull_counts", "recommend", "tally", "truth")


def is_library(value: Any) -> bool:
    """Whether a class or a function is this package's."""
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "jaxbandits"


def has_users_code(value: Any) -> bool:
    if isinstance(value, functools.partial):
        return has_users_code((value.func, value.args, value.keywords))
    if isinstance(value, eqx.Module):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return not is_library(type(value)) or has_users_code(fields)
    if isinstance(value, list | tuple | dict):
        return any(map(has_users_code, value.values() if isinstance(value, dict) else value))
    return callable(value) and not is_library(value)


def _is_users(filename: str) -> bool:
    return not filename.replace("\\", "/").startswith(tuple(x.replace("\\", "/") for x in _LIBRARY_FOLDERS))


def _find_remedy(error: Exception, source_line: str) -> str | None:
    remedy = next((text for kind, text in _REMEDIES.items() if isinstance(error, kind)), None)
    if remedy is None and _TRACED_SIZE.search(str(error)):
        remedy = _SIZE_REMEDY
    needs_number = remedy and not isinstance(error, jax.errors.TracerBoolConversionError)
    return _HORIZON_REMEDY if needs_number and "game.horizon" in source_line else remedy


def explaining_mistakes[Value](trace: Callable[[], Value]) -> Value:
    """`trace()`, with a plainer error if it fails in one of the usual ways."""
    try:
        return trace()
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        if frames and (remedy := _find_remedy(error, frames[-1].line or "")):
            frame = frames[-1]
            raise TypeError(
                f"{frame.name}, at {frame.filename}:{frame.lineno},\n    {frame.line}\n{remedy}. "
                "Your code is traced once for all runs, so its arrays have no values yet; jb.Stepper shows them."
            ) from None
        if not frames and (silent := _last_to_return_nothing(trace)):
            raise TypeError(f"{silent} returned nothing; add `return` before its result.") from None
        raise


def _last_to_return_nothing(trace: Callable[[], Any]) -> str | None:
    found = []

    def notice(frame: FrameType, event: str, value: Any) -> None:
        name, filename = frame.f_code.co_name, frame.f_code.co_filename
        called_by_us = frame.f_back is not None and not _is_users(frame.f_back.f_code.co_filename)
        if event == "return" and called_by_us and _is_users(filename) and not name.startswith(("__", *_OPTIONAL)):
            found.append(f"{name}, which ends at {filename}:{frame.f_lineno}," if value is None else None)

    profiler = sys.getprofile()
    sys.setprofile(notice)
    try:
        with contextlib.suppress(TypeError, ValueError, AttributeError, IndexError):
            trace()
    finally:
        sys.setprofile(profiler)
    return found[-1] if found else None
