"""Each operation that the CUDA back end translates, built for the host, against JAX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import UNOPTIMISED
from host_build import check_bounds, emulate_gpu
from jax import lax
from jax.scipy import special

from jaxbandits.backends.cuda import nvrtc, threads
from jaxbandits.backends.cuda.program import Unsupported


@pytest.fixture(scope="module", autouse=True)
def _use_gpu():
    with emulate_gpu():
        yield


def assert_translates(functions, *per_lane, shared=None, tolerance=0.0, layout="thread"):
    """`functions(shared, *per_lane)` gives a dict of results, and `per_lane` has the lanes first."""
    per_lane = tuple(np.moveaxis(x, 0, -1) for x in per_lane)
    task = threads.Task(lambda shared, per_lane: functions(shared, *per_lane), shared, per_lane, layout)
    with check_bounds():
        got = threads.run_in_threads([task], 75)[0]
    expected = jax.jit(jax.vmap(task.function, (None, -1), -1), compiler_options=UNOPTIMISED)(shared, per_lane)
    for (name, ours), theirs in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        if jnp.issubdtype(ours.dtype, jnp.floating):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * 1e-30, err_msg=str(name))
        else:
            np.testing.assert_array_equal(ours, theirs, str(name))
    # The host build reads the source that NVRTC must read too.
    assert nvrtc.compile_source(threads.kernel_source([threads._prepare(task).function]), 75)


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T


@pytest.mark.slow
def test_floats(either_precision):
    awkward = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 1.5, 1e-9, -0.3, 7.3, 3e9, -3e9, 1e19, 3e38, 65520]
    unary = "abs cbrt ceil cos exp expm1 floor is_finite log log1p logistic neg round rsqrt sign sin sqrt tan tanh"
    binary = "add sub mul div rem max min atan2 pow eq ne lt le gt ge"

    def functions(_, x, y):
        results = {name: getattr(lax, name)(x) for name in unary.split()}
        results |= {name: getattr(lax, name)(x, y) for name in binary.split()}
        results |= {kind: x.astype(kind) for kind in ["bool", "int8", "uint8", "int32", "uint32"]}
        results |= {f"narrow {bits}": lax.reduce_precision(x, *bits) for bits in [(8, 7), (5, 10)]}
        ordered = lax.sort((jnp.stack([x, y]), jnp.arange(2)))[1]
        return results | {"rint": jnp.rint(x), "clamp": lax.clamp(-1.0, x, y), "order": ordered, "int": x.astype(int)}

    dtype = jnp.result_type(float)
    assert_translates(functions, *pairs(awkward, dtype), tolerance=16 * np.finfo(dtype).eps)


def test_the_kernels_own_logarithms_are_within_4_units_of_rounding():
    x = np.concatenate([np.geomspace(1e-30, 1e30, 5000), np.linspace(0.5, 3, 5000)]).astype(np.float32)
    below = -np.geomspace(1e-30, 0.9999, len(x)).astype(np.float32)
    task = threads.Task(
        lambda _, per_lane: (jnp.log(per_lane[0]), jnp.log1p(per_lane[0]), jnp.log1p(per_lane[1])), None, (x, below)
    )
    exact = np.log(x, dtype=float), np.log1p(x, dtype=float), np.log1p(below, dtype=float)
    np.testing.assert_allclose(threads.run_in_threads([task], 75)[0], exact, 4 * np.finfo(np.float32).eps)


def test_special_functions():
    def functions(_, x):
        names = "erf erfc erfinv gammaln digamma ndtr ndtri i0e".split()  # noqa: SIM905
        elementary = {name: getattr(jnp, name)(x) for name in ("sinh", "arcsin", "exp2", "log2")}
        return {name: getattr(special, name)(x) for name in names} | elementary

    assert_translates(functions, np.float32([np.nan, 1e-3, 0.3, 0.5, 0.9, 4.2, 9]), tolerance=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers(dtype, float64):
    limits = np.iinfo(dtype)
    awkward = [0, 1, 3, 7, limits.bits - 1, limits.bits, 100, limits.max, limits.max // 2 + 1]
    awkward += [-1, -7, limits.min] if limits.min else []
    binary = "add sub mul mulhi div rem max min lt ge bitwise_and bitwise_or bitwise_xor"
    shifts = "shift_left shift_right_logical shift_right_arithmetic"

    def functions(_, x, y):
        results = {name: getattr(lax, name)(x, y) for name in f"{binary} {shifts}".split()}
        results |= {name: getattr(lax, name)(x) for name in ["neg", "sign", "clz", "population_count", "bitwise_not"]}
        results |= {kind: x.astype(kind) for kind in ["bool", "int8", "uint32", "int64", "float32"]}
        results |= {"bytes": lax.bitcast_convert_type(x, "uint8"), "abs": jnp.abs(x), "floor": x // y}
        flags = x > 3, y > 3
        results |= {"flags": [flags[0] ^ flags[1], ~flags[0], jnp.maximum(*flags)]}
        return results | {
            "joined": lax.bitcast_convert_type(jnp.stack([x, y] * (64 // limits.bits)).reshape(2, -1), "int64")
        }

    assert_translates(functions, *pairs(awkward, dtype))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "rows", "columns"),
    [("thread", 4, 3), ("thread", 50, 3), ("warp", 7, 6), ("warp", 70, 3), ("warp", 40, 33), ("warp", 600, 3)],
)
@pytest.mark.exhaustive(but=["warp-70-3"])
def test_arrays(layout, rows, columns):
    rng = np.random.default_rng(0)
    table = rng.integers(0, 99, (rows, columns), np.int32)
    constant = rng.random((rows, columns)) < 0.5

    def functions(shared, x, i, j):
        where, row = jnp.stack([i, j, i]), x[0]
        raw = {"wrap_negative_indices": False}
        return {
            "moved": [
                x.T,
                x[::-1, 1:],
                x[1::2].reshape(-1),
                jnp.concatenate([x, shared * 2]),
                jnp.tile(row, (rows, 2)),
            ],
            "padded": lax.pad(x, i, [(2, -1, 1), (-1, 1, 0)]),
            "sliced": lax.dynamic_slice(x, (i, j), (2, 2), allow_negative_indices=False),
            "updated": lax.dynamic_update_slice(x, shared[:2, :2], (i, j), allow_negative_indices=False),
            "gathered": [shared[where], x[where, where[::-1]], x.at[where].get(mode="fill", fill_value=-5), x[x[:, 0]]],
            "along": jnp.take_along_axis(x, x[:, :1] % 3, 1),
            "constant": jax.jit(lambda i: jnp.asarray(constant)[i])(i),
            "scattered": [x.at[where].add(row, **raw), x.at[i, j].set(-1), x.at[:, j].max(50), x.at[x[:, 0]].add(x)],
            "batched": jax.vmap(lambda line, place: line.at[place].mul(2))(x, x[:, 0] % 5),
            "reduced": [x.sum(), x.max(0), (x * shared).min(1), x.argmax(0), (x > 50).all(1), x[:0].sum(0)],
            "running": [x.cumsum(0), lax.cummax(x, 1, reverse=True)],
            "pooled": lax.reduce_window(x, 0, lax.add, (2, 2), (2, 1), [(1, 0), (0, 1)], (2, 1), (1, 2)),
            "products": [x @ row, x.T @ shared, jnp.einsum("ab,ac->abc", x, shared)],
            "sorted": [
                jnp.sort(x, 0),
                jnp.argsort(x % 3, 1),
                lax.top_k(x[:, 0] % 4, 3),
                jnp.searchsorted(jnp.sort(row), i),
            ],
            "switched": lax.switch(i, [lambda: x, lambda: x.at[0].set(9), lambda: shared + j]),
        }

    i, j = pairs([-(2**31), -2, 0, 1, rows - 1, rows, 2**31 - 1], np.int32)
    assert_translates(
        functions, rng.integers(0, 60, (len(i), rows, columns), np.int32), i, j, shared=table, layout=layout
    )


@pytest.mark.parametrize(("layout", "size"), [("thread", 3), ("thread", 200), ("warp", 45), ("warp", 700)])
def test_writing_in_place_never_changes_an_array_that_is_still_needed(layout, size):
    def functions(_, x, count):
        start = x + 1

        def step(t, state):
            first, second, third, total = state
            old, turned = first, third[::-1]
            first = first.at[t % size].add(t + 1)
            second = lax.cond(t % 2 == 0, lambda: second.at[0].add(old[t % size]), lambda: second)
            inner = lax.fori_loop(0, 2, lambda i, y: y.at[i].add(start[i]), start)
            return second, first, turned, total + old.sum() + inner[1]

        return {"swapped": lax.fori_loop(0, count, step, (start, start, start, 0)), "start": start, "again": start}

    assert_translates(
        functions, np.arange(5 * size, dtype=np.int32).reshape(5, size), np.int32([0, 1, 2, 5, 9]), layout=layout
    )


@pytest.mark.slow
@pytest.mark.parametrize("length", [5, 32, 97, 1000])
@pytest.mark.exhaustive
def test_a_warp_leaves_out_the_threads_past_an_arrays_end(length, float64):
    rng = np.random.default_rng(length)
    values = rng.normal(size=(12, length)).round(1)
    values[0, -1], values[1, 0], values[2], values[3], values[4, -1] = np.nan, np.nan, -np.inf, -1, np.inf

    def functions(_, x, index):
        single, integers = x.astype(jnp.float32), (10 * x).astype(jnp.int32) - 100
        padded = jnp.pad(integers, (32, -length % 32), constant_values=7).reshape(-1, 32)
        return {
            "extremes": [(y.max(), y.min(), y.argmax(), y.argmin()) for y in (x, single, integers, x > 0)],
            "totals": [integers.sum(), integers.sum(dtype=jnp.int32), (integers | 1).prod(), (x * x).sum()],
            "flags": [(x != -1).any(), (x == -1).all(), jnp.bitwise_xor.reduce(integers)],
            "running": [integers.cumsum(), lax.cummax(x), lax.cummin(single, reverse=True)],
            "sorted": [jnp.sort(x), jnp.argsort(integers), lax.top_k(integers, 3), jnp.median(x)],
            "moved": [jnp.roll(x, index), padded.T, padded.max(1), padded.ravel()[32:][:length], x[3:]],
            "written": [x.at[index].set(2), x.at[1:].set(x[:-1]), integers.at[integers % 5].add(1), x[integers]],
            "product": jnp.outer(integers[:7], integers) @ integers,
        }

    assert_translates(functions, values, rng.integers(-1, length + 1, 12), tolerance=1e-13, layout="warp")


def test_padding_a_flattened_matrix_by_whole_warps_reads_within_bounds():
    matrices = np.arange(2 * 640, dtype=np.int32).reshape(2, 10, 64)
    assert_translates(lambda _, x: {"padded": jnp.pad((x + 1).ravel(), (640, 64))}, matrices, layout="warp")


def test_a_long_table_inside_a_jitted_function():
    table = np.arange(2000, dtype=np.int32) ** 2
    look_up = jax.jit(lambda row: jnp.asarray(table)[row])
    assert_translates(lambda _, row: {"entry": look_up(row)}, np.int32([0, 7, 1999]))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("layout", "count"), [("thread", 3), ("warp", 41)])
def test_jax_random(layout, count):
    def functions(key, number):
        keys = jax.random.split(jax.random.fold_in(key, number), 7)
        return {
            "normal": jax.random.normal(keys[0], (count,)),
            "beta": jax.random.beta(keys[1], 2.0, 0.5),
            "integers": [jax.random.randint(keys[2], (), 0, 1000), jax.random.permutation(keys[3], count + 2)],
            "choices": [
                jax.random.categorical(keys[4], jnp.arange(count + 1.0) % 4),
                jax.random.poisson(keys[5], 20.0),
            ],
        }

    assert_translates(functions, np.arange(50, dtype=np.int32), shared=jax.random.key(3), tolerance=1e-4, layout=layout)


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: jnp.linalg.cholesky(jnp.eye(2) * x), "cholesky|potrf"),
        (lambda x: x.astype(jnp.bfloat16) * 2, "bf16"),
        (lambda x: jnp.sort(x * jnp.arange(1000.0)), "sorts 1,000 entries"),
        (lambda x: lax.reduce_window(x * jnp.arange(1000.0), 0.0, lax.add, (500,), (1,), "SAME"), "windows of 500"),
        (lambda x: jax.debug.print("{}", x), "side effect"),
    ],
)
def test_what_is_missing_is_named(function, why):
    with pytest.raises(Unsupported, match=why):
        threads.run_in_threads([threads.Task(lambda _, x: function(x), None, np.ones(2, np.float32))], 75)
