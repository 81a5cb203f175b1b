"""Names and coordinates for a list of policies."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxbandits.policies import Constants, Policy
from jaxbandits.pytrees import is_number, named_numbers

Policies = Policy | Iterable[Policy] | Mapping[Any, Policy]


FieldPath = tuple[str, ...]
"""The names of the classes and fields that lead to a field, such as ("Delayed", "policy", "UCB1", "scale")."""

_LONGEST_PART = 80
_DEFAULT_DIGITS = 6


def _count_distinguishing_digits(values: Iterable[float], min_digits: int) -> int:
    """The fewest significant digits at which unequal values print differently."""
    unique = set(values)
    return next((n for n in range(min_digits, 17) if len({f"{x:.{n}g}" for x in unique}) == len(unique)), 17)


def format_distinctly(values: Sequence[float], min_digits: int = _DEFAULT_DIGITS) -> list[str]:
    """The values, rounded to as many significant digits as tell them apart."""
    digits = _count_distinguishing_digits(values, min_digits)
    return [f"{float(f'{x:.{digits}g}'):.{max(digits, _DEFAULT_DIGITS)}g}" for x in values]


def _iterate_fields(module: eqx.Module, path: FieldPath) -> Iterator[tuple[FieldPath, dataclasses.Field[Any], Any]]:
    for field in dataclasses.fields(module):
        if field.repr:
            yield (*path, type(module).__name__, field.name), field, getattr(module, field.name)


def _find_varying_fields(policies: Iterable[Any]) -> dict[FieldPath, int]:
    """The scalar fields that differ between policies of one class, with the digits that show the difference."""
    scalars: defaultdict[FieldPath, set[Any]] = defaultdict(set)

    def collect_scalars(value: Any, parent_path: FieldPath) -> None:
        for path, _, content in _iterate_fields(value, parent_path) if isinstance(value, eqx.Module) else ():
            is_scalar = np.isscalar(content) or (is_number(content) and np.ndim(content) == 0)
            scalars[path].add(np.asarray(content).item() if is_scalar else None)
            collect_scalars(content, path)

    for policy in policies:
        collect_scalars(policy, ())
    return {
        path: _count_distinguishing_digits(filter(is_number, values), _DEFAULT_DIGITS)
        for path, values in scalars.items()
        if len(values) > 1
    }


def _part(value: Any, varying: Mapping[FieldPath, int], path: FieldPath) -> str:
    """A field's value, or for a network only its kind and size."""
    text, numbers = _describe_field(value, varying, path), named_numbers(value)
    if isinstance(value, Constants) or not numbers or (len(text) <= _LONGEST_PART and "\n" not in text):
        return text
    kind = describe(value.func) if isinstance(value, jax.tree_util.Partial) else type(value).__name__
    return f"{kind}({sum(map(np.size, numbers.values())):,} constants)"


def describe(value: Any) -> str:
    """A policy as one would type it, without the fields that have their defaults."""
    return _describe_field(value, {}, ())


def describe_sweep(policies: Sequence[Any]) -> list[str]:
    """Each policy as in `describe`, but a field that varies between them is shown even at its default."""
    varying = _find_varying_fields(policies)
    return [_describe_field(policy, varying, ()) for policy in policies]


def _describe_field(value: Any, varying: Mapping[FieldPath, int], path: FieldPath) -> str:
    if isinstance(value, jax.tree_util.Partial):
        bound = [
            *map(describe, value.args),
            *(f"{name}={describe(x)}" for name, x in value.keywords.items() if x is not None),
        ]
        return describe(value.func) + (f"({', '.join(bound)})" if bound else "")
    if isinstance(value, eqx.Module):
        shown = []
        for field_path, field, content in _iterate_fields(value, path):
            if content is None or (field_path not in varying and np.isscalar(content) and content == field.default):
                continue
            if field.name == "policy":
                shown.append(_describe_field(content, varying, field_path))
            else:
                shown.append(f"{field.name}={_part(content, varying, field_path)}")
        return type(value).__name__ + (f"({', '.join(shown)})" if shown else "")
    if is_number(value):
        array, digits = np.asarray(value), varying.get(path, _DEFAULT_DIGITS)
        listed = ", ".join(f"{x:.{digits}g}" for x in array.ravel()[:4]) + ", ..." * (array.size > 4)
        return f"[{listed}]" if array.ndim else listed
    return getattr(value, "__name__", None) or repr(value)


def labelled(policies: Policies) -> dict[str, Any]:
    """The policies by distinct labels, in order."""
    if isinstance(policies, Mapping):
        pairs = [(str(label), policy) for label, policy in policies.items()]
    else:
        listed = list(policies) if isinstance(policies, Iterable) and not isinstance(policies, str) else [policies]
        pairs = list(zip(describe_sweep(listed), listed, strict=True))
    return distinct(pairs)


def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A label that comes again gets a number."""
    if not pairs:
        raise ValueError("policies is empty; give at least one, such as jb.KLCUCB().")
    seen, named = Counter(), {}
    for label, policy in pairs:
        unique = label
        while unique in named:
            seen[label] += 1
            unique = f"{label} #{seen[label] + 1}"
        named[unique] = policy
    return named
