"""Policies and environments as plain data, with the code of the parts that a user wrote."""

import dataclasses
import functools
import hashlib
import inspect
import tokenize
import types
from typing import Any, Generic

import equinox as eqx
import jax
import numpy as np

from jaxbandits.numerics.keys import is_key
from jaxbandits.pytrees import is_number

_MOST_LISTED = 100_000
_DEEPEST = 6


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").partition(".")[0] in ("jaxbandits", "jax")


def _code(function: Any, depth: int) -> dict[str, Any]:
    """A user's function with the values that it names: a record for people, and evidence after an upgrade."""
    described: dict[str, Any] = {"function": function.__qualname__}
    if _is_ours(function):
        return described
    try:
        described["source"] = inspect.getsource(function)
    except (OSError, tokenize.TokenError):
        code = function.__code__
        described["bytecode"] = _digest(
            repr((code.co_code, code.co_names, [c for c in code.co_consts if is_number(c)])).encode()
        )
    names = _names_in(function.__code__)
    outside = {name: function.__globals__[name] for name in names if name in function.__globals__}
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    for name, value in {**outside, **inspect.getclosurevars(function).nonlocals, **defaults}.items():
        if _is_setting(value) or (callable(value) and getattr(value, "__module__", None) == function.__module__):
            described.setdefault("reads", {})[name] = plain(value, depth + 1)
        elif not callable(value) and not inspect.ismodule(value):
            for attribute in names:
                if _is_setting(setting := inspect.getattr_static(value, attribute, None)):
                    described.setdefault("reads", {})[f"{name}.{attribute}"] = plain(setting, depth + 1)
    return described


def _is_setting(value: Any) -> bool:
    return is_number(value) or isinstance(value, list | tuple | dict | str | bool)


def _names_in(code: types.CodeType) -> list[str]:
    """The globals and attributes that a function names, in its lambdas and comprehensions too."""
    inner = (name for constant in code.co_consts if inspect.iscode(constant) for name in _names_in(constant))
    return sorted({*code.co_names, *inner})


def _methods(kind: type, depth: int) -> dict[str, Any]:
    """What the user's own classes define, fields apart."""
    own = [base for base in kind.__mro__ if not _is_ours(base) and base not in (*eqx.Module.__mro__, Generic)]
    names = {name for base in own for name in vars(base) if not name.startswith(("__", "_abc")) or name == "__call__"}
    members = {
        name: inspect.getattr_static(kind, name)
        for name in sorted(names - set(getattr(kind, "__dataclass_fields__", ())))
    }
    # Equinox and `property` each keep the function in an attribute.
    code = {
        name: plain(getattr(member, "method", getattr(member, "fget", member)), depth)
        for name, member in members.items()
    }
    return {"code": code} if code else {}


def plain(value: Any, depth: int = 0) -> Any:
    """The value in lists, dicts, numbers and text."""
    if depth > _DEEPEST:
        return type(value).__qualname__
    if isinstance(value, eqx.Module):
        fields = (field.name for field in dataclasses.fields(value) if not field.metadata.get("derived"))
        return {
            "type": type(value).__name__,
            **{name: plain(getattr(value, name), depth) for name in fields},
        } | _methods(type(value), depth)
    if callable(value) and hasattr(value, "__wrapped__"):
        return plain(inspect.unwrap(value), depth)
    if isinstance(value, functools.partial):
        return {
            "partial": plain(value.func, depth),
            "args": plain(value.args, depth),
            "keywords": plain(value.keywords, depth),
        }
    if inspect.isfunction(value):
        return _code(value, depth)
    if isinstance(value, jax.Array) and is_key(value):
        return plain(jax.random.key_data(value))
    if is_number(value):
        array = np.asarray(value, np.float64)
        return (
            array.tolist() if array.size <= _MOST_LISTED else {"shape": array.shape, "sha256": _digest(array.tobytes())}
        )
    if isinstance(value, list | tuple):
        return [plain(item, depth) for item in value]
    if isinstance(value, dict):
        return {str(name): plain(item, depth) for name, item in value.items()}
    if (
        callable(value)
        and hasattr(value, "__dict__")
        and not hasattr(value, "__qualname__")
        and not isinstance(value, np.ufunc)
    ):
        return {"type": type(value).__name__, **plain(vars(value), depth + 1)} | _methods(type(value), depth + 1)
    return value if isinstance(value, str | bool | None) else getattr(value, "__qualname__", type(value).__qualname__)
