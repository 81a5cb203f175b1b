"""A Griffe extension that prepares the package's classes and docstrings for the API reference."""

import inspect
import pkgutil
import re
from typing import Any

import equinox as eqx
import griffe

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
SHARED_ENTRY = re.compile(r"^    (\w+(?:, \w+)+):(.*(?:\n {8}.*)*)", re.MULTILINE)


def one_entry_each(entry: re.Match[str]) -> str:
    """Griffe would read "choose, pull: ..." as an argument and its type."""
    return "\n".join(f"    {name}:{entry[2]}" for name in entry[1].split(", "))


def constructor(module: type) -> griffe.Function:
    parameters = [
        griffe.Parameter(
            name,
            kind=griffe.ParameterKind[parameter.kind.name.lower()],
            default=None if parameter.default is parameter.empty else repr(parameter.default),
        )
        for name, parameter in inspect.signature(module.__init__).parameters.items()
    ]
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Markdown would take an example's prompts for a quotation."""
        if obj.docstring:
            fenced = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
            obj.docstring.value = SHARED_ENTRY.sub(one_entry_each, fenced)

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """Equinox makes a constructor from the fields on import, so the source does not show it."""
        if "__init__" not in cls.members and cls.docstring and cls.parent and cls.parent.is_module:
            imported = pkgutil.resolve_name(cls.path)
            if issubclass(imported, eqx.Module):
                cls.set_member("__init__", constructor(imported))
