"""The compiled programs that start, advance and measure a tile, on one device or several."""

import collections
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbandits.backends.choice import REFERENCE
from jaxbandits.engines.driver import Driver, advance_together, kernel_obstacle
from jaxbandits.engines.identity import trace_run
from jaxbandits.engines.lanes import BatchState, Lanes
from jaxbandits.execution import cache
from jaxbandits.execution.threads import in_background
from jaxbandits.execution.tiles import Devices

_MOST_KEPT = 128

_kept: collections.OrderedDict[Any, Any] = collections.OrderedDict()
_lock = threading.RLock()


def _cached(key: Any, build: Callable[[], Any]) -> Any:
    with _lock:
        _kept[key] = _kept.pop(key) if key in _kept else build()
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
        return _kept[key]


def _by_lane(x: Any) -> PartitionSpec:
    return PartitionSpec(*(None,) * (x.ndim - 1), "lanes") if x.ndim else PartitionSpec()


def _lane_specs(lanes: Lanes) -> Lanes:
    return jax.tree.map(lambda _: PartitionSpec(), lanes).with_own(jax.tree.map(_by_lane, lanes.own))


def _signature(driver: Driver, lanes: Lanes, code: str) -> Any:
    """All that a program depends on, but its width and its devices. `code` stands for what users wrote."""
    leaves, structure = jax.tree.flatten(lanes)
    specs = jax.tree.leaves(_lane_specs(lanes))
    shapes = tuple((x.shape[:-1] if spec else x.shape, x.dtype) for x, spec in zip(leaves, specs, strict=True))
    return driver, structure, shapes, code


class Programs:
    """Each compiles in a thread of its own, from when it is first asked for."""

    def __init__(self, driver: Driver, lanes: Lanes, devices: Devices) -> None:
        self.driver, self.mesh = driver, Mesh(np.array(devices), ("lanes",))
        # Among several processes, JAX refuses to lower for sharded NumPy arrays.
        self.lane_shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), lanes)
        self.lane_specs = _lane_specs(lanes)
        # The plain definitions give the shapes soonest.
        plain = driver._replace(backend=REFERENCE)
        self.state_shapes: BatchState = jax.eval_shape(functools.partial(plain.start), self.lane_shapes)
        self.measure_shapes = jax.eval_shape(functools.partial(plain.measure), self.lane_shapes, self.state_shapes)
        self.state_specs = jax.tree.map(_by_lane, self.state_shapes)

    @functools.cached_property
    def description(self) -> str:
        """What these programs compute, in words that are the same in another process."""
        backend, lanes = self.driver.backend, self.lane_shapes
        shapes = [(x.shape, x.dtype) for x in jax.tree.leaves((lanes, self.state_shapes))]
        code = trace_run(lanes, self.driver.engine).code
        rules = backend.label, backend.rules.name, backend.architecture
        return repr((self.driver.engine, rules, code, shapes, lanes.instances_differ, sorted(self.measure_shapes)))

    def on_devices(self, specs: Any) -> Any:
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

    def compile(
        self, name: Any, function: Callable[..., Any], specs: tuple[Any, ...], out: Any, *args: Any, donate: Any = ()
    ) -> Future[Any]:
        """`name` says what the function is, to the cache on disk. `out` has the results' partition specs."""
        devices = list(self.mesh.devices)
        path = cache.path_for(repr((name, self.description)), devices) if cache.is_enabled() else None
        if path and (program := cache.load(path, args, out, devices)):
            return in_background(lambda: program)
        if self.mesh.size > 1:
            # Automatic sharding would put all-reduces inside the time loop.
            function = jax.shard_map(function, mesh=self.mesh, in_specs=specs, out_specs=out, check_vma=False)
        jitted = jax.jit(
            functools.partial(function),
            in_shardings=self.on_devices(specs),
            out_shardings=self.on_devices(out),
            donate_argnums=donate,
        )
        lowered = jitted.lower(*args)

        def finish() -> Any:
            program = lowered.compile(self.driver.backend.compiler_options)
            if path:
                cache.store(path, program)
            return program

        return in_background(finish)

    @functools.cached_property
    def start(self) -> Future[Callable[[Lanes], BatchState]]:
        return self.compile("start", self.driver.start, (self.lane_specs,), self.state_specs, self.lane_shapes)

    @functools.cached_property
    def measure(self) -> Future[Callable[[Lanes, BatchState], dict[str, jax.Array]]]:
        specs, out = (self.lane_specs, self.state_specs), jax.tree.map(_by_lane, self.measure_shapes)
        return self.compile("measure", self.driver.measure, specs, out, self.lane_shapes, self.state_shapes)


def programs_for(driver: Driver, lanes: Lanes, code: str, devices: Devices) -> Programs:
    key = "tile", _signature(driver, lanes, code), tuple(devices), len(lanes.run)
    return _cached(key, lambda: Programs(driver, lanes, devices))


def known_obstacle(code: str, driver: Driver, lanes: Lanes) -> str | None:
    """`kernel_obstacle`, found once for each kind of tile."""
    return _cached(("obstacle", _signature(driver, lanes, code)), lambda: kernel_obstacle(driver, lanes))


def advance_program(tiles: Sequence[Programs]) -> Callable[[list[Lanes], list[BatchState], Any], list[BatchState]]:
    """One program that advances all of these tiles. Their other programs compile meanwhile."""

    def build() -> Future[Any]:
        lanes, state = [tile.lane_shapes for tile in tiles], [tile.state_shapes for tile in tiles]
        out = [tile.state_specs for tile in tiles]
        specs = [tile.lane_specs for tile in tiles], out, PartitionSpec()
        advance = functools.partial(advance_together, [tile.driver for tile in tiles])
        name, steps = ["advance", *(tile.description for tile in tiles[1:])], np.zeros((), lanes[0].times.dtype)
        return tiles[0].compile(name, advance, specs, out, lanes, state, steps, donate=1)

    with _lock:
        advance = _cached(("advance", *tiles), build)
        others = [program for tile in tiles for program in (tile.start, tile.measure)]
    for program in others:
        program.result()
    return advance.result()
