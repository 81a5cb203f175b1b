"""Play a batch to its end inside the caller's own program, wherever that will run."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxbandits.backends.choice import ACCELERATOR, CPU, Backend, local_devices, xla_backend
from jaxbandits.backends.cpu.tiling import cpu_width, in_tiles
from jaxbandits.backends.cuda import device as cuda_device
from jaxbandits.backends.sharding import on_each_device
from jaxbandits.checks import is_traced
from jaxbandits.engines.driver import Driver, Engine, choose_driver
from jaxbandits.engines.lanes import Lanes

Outcome = Callable[[Driver, Lanes], Any]
"""Plays a batch, and gives arrays that have the lanes last."""

# An environment of more numbers than this is not copied to each lane under an outer `vmap`.
_MOST_COPIED = 4096


class Whole(NamedTuple):
    """How to play. `backend` is the user's word for it, and `working_size` is the policy's."""

    outcome: Outcome
    engine: Engine
    backend: str
    working_size: int
    code: object = None
    """Stands for what the user wrote. A program is reused only while this is the same."""

    def __call__(self, lanes: Lanes) -> Any:
        device = local_devices()[0]
        if not is_traced(lanes) and not _inside_a_trace():
            return _player(xla_backend(device))(self, device, lanes)
        if self.backend == "cuda" and cuda_device.architecture(device) is None:
            device = None
        return on_each_device(functools.partial(_play, self, device), lanes)


def _inside_a_trace() -> bool:
    return is_traced(jnp.zeros(()))


@functools.cache
def _player(backend: Backend) -> Callable[[Whole, Any, Lanes], Any]:
    """A program of our own knows its device, and may set the compiler's options, as one inside the user's may not."""

    def play(whole: Whole, device: Any, lanes: Lanes) -> Any:
        return _play_on(choose_driver(whole.engine, whole.backend, device, lanes, whole.working_size), whole, lanes)

    return jax.jit(play, static_argnums=(0, 1), compiler_options=backend.compiler_options)


def _play_on(driver: Driver, whole: Whole, lanes: Lanes) -> Any:
    if driver.backend is not CPU:
        return whole.outcome(driver, lanes)
    return in_tiles(lambda own: whole.outcome(driver, lanes.with_own(own)), lanes.own, cpu_width(whole.working_size))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _play(whole: Whole, device: Any, lanes: Lanes) -> Any:
    on_platform = jax.jit(functools.partial(_on_each_platform, whole, device))
    # A user's function may close over a traced value, which only JAX's own rule for `vmap` follows.
    if is_traced(jax.make_jaxpr(on_platform)(lanes).consts):
        return on_platform(lanes)
    joined = custom_vmap(on_platform)
    joined.def_vmap(functools.partial(_join_runs, joined))
    return joined(lanes)


def _on_each_platform(whole: Whole, device: Any, lanes: Lanes) -> Any:
    driver = choose_driver(whole.engine, whole.backend, device, lanes, whole.working_size)
    if whole.backend in ("cuda", "reference"):
        return _play_on(driver, whole, lanes)
    drivers = {"cpu": Driver(whole.engine, CPU), "default": Driver(whole.engine, ACCELERATOR)}
    if driver.backend.architecture is not None:
        drivers[cuda_device.PLATFORM] = driver
    branches = {platform: functools.partial(_play_on, driver, whole) for platform, driver in drivers.items()}
    return lax.platform_dependent(lanes, **branches)


def _join_runs(play: Callable[[Lanes], Any], size: int, mapped: list[Lanes], lanes: Lanes) -> tuple[Any, Any]:
    """Make the axis of an outer `vmap` part of the lanes, which are what is vectorised."""
    (is_mapped,), count = mapped, lanes.run.shape[-1]

    def with_outer_axis(array: Array, has_it: bool) -> Array:
        return array if has_it else jnp.broadcast_to(array, (size, *array.shape))

    own = jax.tree.map(with_outer_axis, lanes.own, is_mapped.own)
    if not lanes.instances_differ and any(jax.tree.leaves(is_mapped.environment)):
        environment = jax.tree.map(with_outer_axis, lanes.environment, is_mapped.environment)
        own["environment"] = environment
        if sum(x.size for x in jax.tree.leaves(environment)) > size * _MOST_COPIED:
            results = lax.map(lambda own: play(lanes.with_own(own)), own)
            return results, jax.tree.map(lambda _: True, results)
        own["environment"] = jax.tree.map(lambda x: jnp.broadcast_to(x[..., None], (*x.shape, count)), environment)
        lanes = dataclasses.replace(lanes, instances_differ=True)
    own = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], size * count), own)
    results = play(lanes.with_own(own))
    results = jax.tree.map(lambda x: jnp.moveaxis(x.reshape(*x.shape[:-1], size, count), -2, 0), results)
    return results, jax.tree.map(lambda _: True, results)
