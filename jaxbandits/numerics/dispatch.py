"""Operations: functions with one plain definition, for which a back end may have a faster rule."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import jax

# JAX's caches are keyed on this, so a function traced for one back end never serves another.
_rules_in_use = jax.make_user_context(None)


class Rules:
    """A back end's replacements for operations. The others keep their plain definitions."""

    def __init__(self, name: str, replacements: Mapping[Callable[..., Any], Callable[..., Any]]) -> None:
        self.name, self.replacements = name, dict(replacements)

    def in_use(self) -> AbstractContextManager[Any]:
        """Code that is traced inside this context follows these rules."""
        return _rules_in_use(self)


def operation[**Arguments, Value](definition: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Let back ends replace this function."""

    @functools.wraps(definition)
    def dispatch(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        rules = _rules_in_use.value
        rule = definition if rules is None else rules.replacements.get(dispatch, definition)
        return rule(*args, **kwargs)

    return dispatch


def plain[**Arguments, Value](function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """An operation's plain definition, for a rule that covers only some cases."""
    return inspect.unwrap(function)
