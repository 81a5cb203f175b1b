"""Threads that keep the caller's JAX precision, which is otherwise local to a thread."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax

from jaxbandits.numerics.floats import is_double

_background = ThreadPoolExecutor(thread_name_prefix="jaxbandits")


def in_background[Value](work: Callable[[], Value]) -> Future[Value]:
    return _background.submit(jax.enable_x64(is_double())(work))


def interruptibly[Value](future: Future[Value]) -> Value:
    """The result. On Windows, Ctrl-C cannot break into a wait that has no time limit."""
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()


def in_threads[Value](work: Callable[[Any], Value], items: Iterable[Any], threads: int) -> list[Value]:
    """`work` on each item. An interrupt returns at once, and drops the items not yet begun."""
    pool, double = ThreadPoolExecutor(threads, thread_name_prefix="jaxbandits"), is_double()
    try:
        futures = [pool.submit(jax.enable_x64(double)(work), item) for item in items]
        return [interruptibly(future) for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
