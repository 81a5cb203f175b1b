"""Trace-time assertions on the shapes and types that users' policies and environments return.

They add nothing to the traced program. chex imports `unittest` and Abseil, so it is imported on first use.
"""

from typing import Any

import jax
import jax.numpy as jnp


def assert_shape(value: Any, expected_shape: tuple[int | None, ...], message: str) -> None:
    """Raise `TypeError` unless `value` is None or has `expected_shape`, in which None matches any length."""
    import chex

    if value is not None:
        abstract_value = jax.ShapeDtypeStruct(jnp.shape(value), float)
        chex.assert_shape(abstract_value, expected_shape, custom_message=message, exception_type=TypeError)


def assert_same_state_types(policy_name: str, before: Any, after: Any) -> None:
    """Raise `TypeError` if a round changed the shape or dtype of a leaf. The two states have the same structure."""
    import chex

    for (path, old_leaf), new_leaf in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        old, new = jax.typeof(old_leaf), jax.typeof(new_leaf)
        message = (
            f"{policy_name} changed state{jax.tree_util.keystr(path)} from {old.dtype}{list(old.shape)} to "
            f"{new.dtype}{list(new.shape)}; return the same shapes and types as init does."
        )
        options = {"custom_message": message, "include_default_message": False, "exception_type": TypeError}
        chex.assert_equal_shape([old, new], **options)
        # JAX gives a weakly typed leaf whichever dtype the loop needs.
        if not (old.weak_type or new.weak_type):
            chex.assert_trees_all_equal_dtypes(old, new, **options)
