"""The public functions and classes document their arguments and their results."""

import dataclasses
import inspect
import re

import equinox as eqx
import pytest

import jaxbandits as jb
from jaxbandits import plot

MODULES = [jb, jb.bounds, jb.families, jb.ops, plot]


def exported():
    for module in MODULES:
        for name in module.__all__:
            value = vars(module).get(name)
            if inspect.isclass(value) or inspect.isfunction(value):
                yield f"{module.__name__}.{name}", value


def own_methods(name, kind):
    """The documented methods that a class adds. An override has the arguments of the method that it replaces."""
    for attribute in vars(kind):
        if attribute.startswith("_") or any(hasattr(base, attribute) for base in kind.__bases__):
            continue
        method = getattr(kind, attribute)
        if inspect.isroutine(method) and not inspect.isdatadescriptor(method) and method.__doc__:
            yield f"{name}.{attribute}", method


EXPORTED = dict(exported())
CLASSES = {name: value for name, value in EXPORTED.items() if inspect.isclass(value)}
PUBLIC = EXPORTED | dict(method for name, kind in CLASSES.items() for method in own_methods(name, kind))
FUNCTIONS = {name: value for name, value in PUBLIC.items() if name not in CLASSES}


def is_record(value):
    """A named tuple or a plain dataclass lists its fields under `Attributes:`."""
    if not inspect.isclass(value) or issubclass(value, eqx.Module):
        return False
    return issubclass(value, tuple) or dataclasses.is_dataclass(value)


def parameters(value):
    function = value.__init__ if inspect.isclass(value) and not is_record(value) else value
    return set(inspect.signature(function).parameters) - {"self"}


def listed_under(heading, value):
    """The names in a section, in which several may share an entry, as in "choose, pull: ..."."""
    section = re.search(rf"^{heading}:\n((?:    .*\n?)+)", inspect.cleandoc(value.__doc__), re.MULTILINE)
    entries = re.findall(r"^    \**(\w[\w, ]*): \S", section[1], re.MULTILINE) if section else []
    return {name for entry in entries for name in entry.split(", ")}


def test_functions_classes_and_methods_are_all_found():
    expected = ["simulate", "KLCUCB", "bounds.moss", "ops.top", "Policy.select", "Statistics.of", "families.Family.kl"]
    assert {f"jaxbandits.{name}" for name in expected} <= set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_lists_exactly_the_parameters(name):
    value = PUBLIC[name]
    assert listed_under("Attributes" if is_record(value) else "Args", value) == parameters(value)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_describes_the_result_if_there_is_one(name):
    function = FUNCTIONS[name]
    has_result = inspect.signature(function).return_annotation is not None
    assert ("\nReturns:\n" in inspect.cleandoc(function.__doc__)) == has_result
