"""Which arrays of an environment have a leading axis of instances. No array's length is evidence of that.

A class declares in `instance_fields` the fields that its constructor batches, and the others are shared. Stacking whole
environments, as `draw_instances` and `vmap` do, adds the axis to the shared fields too, which raises their rank above
the one recorded at construction.
"""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.checks import Numbers
from jaxbandits.pytrees import is_number

if TYPE_CHECKING:
    from jaxbandits.environments.base import Environment


def _get_rank(leaf: Any) -> int:
    return np.ndim(leaf) if is_number(leaf) else 0


def _is_batch(node: Any) -> bool:
    return hasattr(node, "instance_fields") and node.instances is not None


def _is_declared(environment: "Environment", field_name: str) -> bool:
    return environment.instance_fields is None or field_name in environment.instance_fields


def sum_shared_ranks(environment: "Environment") -> int:
    """The total rank of the arrays outside `instance_fields`."""
    fields = dataclasses.fields(environment)
    names = [field.name for field in fields if not field.metadata.get("static")]
    shared = [getattr(environment, name) for name in names if not _is_declared(environment, name)]
    return sum(map(_get_rank, jax.tree.leaves(shared)))


def find_instance_axes(environment: "Environment") -> Any:
    """A pytree with the environment's structure, whose leaves say whether each has an axis of instances."""
    if environment.instances is None:
        return jax.tree.map(lambda _: False, environment)
    if sum_shared_ranks(environment) > environment.initial_shared_rank:
        return jax.tree.map(is_number, environment)

    def mark_node(path: Any, node: Any) -> Any:
        if not _is_declared(environment, path[0].name):
            return jax.tree.map(lambda _: False, node)
        return find_instance_axes(node) if _is_batch(node) else _get_rank(node) > 0

    return jax.tree.map_with_path(mark_node, environment, is_leaf=lambda x: x is not environment and _is_batch(x))


def select_instances[Batch: Environment](environment: Batch, indices: Numbers) -> Batch:
    """One instance for a scalar index, or a batch for a vector of them. The indices may be traced."""
    axes = find_instance_axes(environment)
    return jax.tree.map(lambda x, has_axis: jnp.asarray(x)[indices] if has_axis else x, environment, axes)


def validate_instance_axes(environment: "Environment") -> None:
    """Raise an error unless `instance_fields` names fields, whose arrays have a row for each instance."""
    class_name, field_names = type(environment).__name__, {field.name for field in dataclasses.fields(environment)}
    if not field_names.issuperset(environment.instance_fields or ()):
        raise ValueError(
            f"{class_name}.instance_fields is {environment.instance_fields!r:.80}; give a tuple of its fields' names."
        )
    axes = jax.tree.leaves(find_instance_axes(environment))
    for (path, leaf), has_axis in zip(jax.tree.leaves_with_path(environment), axes, strict=True):
        if has_axis and np.shape(leaf)[:1] != (environment.instances,):
            raise ValueError(
                f"{class_name}{jax.tree_util.keystr(path)} has shape {np.shape(leaf)}, but instances is "
                f"{environment.instances}; give it a row for each instance or, to share it, set `instance_fields` "
                "to the names of the other fields that have such rows."
            )
