"""What each back end compiles to. None of this needs a GPU."""

import functools
import importlib.metadata
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import kernels
import numpy as np
import pytest
from helpers import SIMULATION_1, assert_mean, streams
from jax.scipy import special
from workloads import create_linear

import jaxbandits as jb
from jaxbandits.backends import accelerator, versions
from jaxbandits.backends.cuda import nvrtc, threads, trial

ARMS, KEY = jb.Bernoulli(SIMULATION_1), jax.random.key(0)
CPU = jax.devices("cpu")[0]


@pytest.mark.slow
@pytest.mark.skipif(not versions.HAS_SINGLE_KERNEL, reason="this JAX gets the ordinary loop")
@pytest.mark.parametrize("policy", [jb.KLCUCB(), jb.Thompson(), jb.ESCB(), jb.MOSS(), jb.INF()], ids=lambda x: x.name)
@pytest.mark.exhaustive(but=["KLCUCB", "Thompson"])
def test_the_cpus_time_loop_is_one_kernel(policy):
    traced = jax.jit(lambda key: jb.rollout(policy, ARMS, key, horizon=1000, runs=64).regret).trace(KEY)
    # Thompson sampling writes its retried draws in place, which one version of JAX does by a scatter.
    scatters = versions.WRITES_COPY and isinstance(policy, jb.Thompson)
    assert ("xla_cpu_small_call" in traced.lower(lowering_platforms=("cpu",)).as_text()) != scatters
    # An accelerator inherits none of the CPU's steering.
    assert "xla_cpu" not in (text := traced.lower(lowering_platforms=("tpu",)).as_text())
    assert "LayoutConstraint" not in text


@pytest.mark.slow
@pytest.mark.skipif(not versions.HAS_SINGLE_KERNEL, reason="this JAX gets the ordinary loop")
@pytest.mark.exhaustive
def test_a_users_special_functions_stay_in_the_single_kernel():
    class Special(jb.IndexPolicy):
        def index(self, statistics, t, game):
            width = jnp.sqrt(jnp.log2(t) / statistics.pulls)
            return statistics.mean + special.ndtri(1 - 1 / (2 + t)) * (1 - jnp.exp2(-width))

    def final(backend):
        program = jax.jit(lambda key: jb.rollout(Special(), ARMS, key, horizon=200, runs=64, backend=backend).pulls)
        lowered = program.lower(KEY)
        return lowered.as_text(), lowered.compile()(KEY)[:, -1]

    with jax.default_device(CPU):
        (text, fast), (_, plain) = final("xla"), final("reference")
    assert "xla_cpu_small_call" in text
    assert (fast == plain).all(-1).mean() > 0.9


def test_the_compiler_keeps_the_mark_of_the_single_kernel():
    with jax.default_device(CPU):
        program = jax.jit(lambda key: jb.rollout(jb.UCB1(), ARMS, key, horizon=1000, runs=64).regret)
        calls = [line for line in program.lower(KEY).compile().as_text().splitlines() if "xla_cpu_small_call" in line]
    assert any(" call(" in line and "[5,64]" in line for line in calls) == versions.HAS_SINGLE_KERNEL


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "bool"])
@pytest.mark.exhaustive
def test_a_large_reduction_of_small_integers_runs(dtype):
    class Reducing(jb.UCB1):
        def index(self, statistics, t, game):
            return super().index(statistics, t, game) + jnp.max((statistics.pulls > 0).astype(dtype)).astype(float)

    played = jb.rollout(Reducing(), jb.Bernoulli(np.linspace(0, 1, 100)), KEY, horizon=100, runs=64)
    assert (played.pulls[:, -1] == 1).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_outer_vmap_joins_the_runs():
    def final(scale, means):
        swap = jb.Piecewise(jb.Bernoulli(jnp.stack([means, means[::-1]])), [20])
        return jb.rollout(jb.UCB1(scale), swap, KEY, horizon=60, runs=4).regret[:, -1]

    scales, means = jnp.array([0.1, 1, 3]), jnp.array([[0.9, 0.1], [0.4, 0.6]])
    sweep = jax.jit(jax.vmap(jax.vmap(final, (0, None)), (None, 0)))
    assert "tensor<2x24xi32>" in sweep.lower(scales, means).as_text()
    np.testing.assert_allclose(sweep(scales, means), [[final(x, row) for x in scales] for row in means], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_vmap_over_a_long_table_or_a_closure():
    tables = jnp.asarray(np.random.default_rng(0).random((2, 3000, 2)))

    def by_table(table):
        return jb.rollout(jb.UCB1(), jb.RewardTable(table, range=(0, 1)), KEY, horizon=50, runs=2).regret

    def by_closure(table):
        return jb.rollout(jb.UCB1(), jb.Oblivious(lambda t: table[t], 2), KEY, horizon=50, runs=2).regret

    expected = list(map(by_table, tables))
    np.testing.assert_allclose(jax.vmap(by_table)(tables), expected, atol=1e-5)
    np.testing.assert_allclose(jax.vmap(by_closure)(tables), expected, atol=1e-5)


def test_the_accelerators_hash_is_jax_randoms_philox():
    stream, counters = streams(100), jnp.arange(100, dtype=jnp.uint32) * 40_000_000
    words = accelerator.philox(*stream, counters)
    keys = jax.random.wrap_key_data(jnp.stack(stream, -1), impl="philox4x32")
    np.testing.assert_array_equal(words[:2], jax.random.key_data(jax.vmap(jax.random.fold_in)(keys, counters)).T)
    # `bits` folds all four words of the counter 0 together.
    words = accelerator.philox(*stream, 0 * counters)
    np.testing.assert_array_equal(np.bitwise_xor.reduce(words), jax.vmap(jax.random.bits)(keys))


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "most"), [(jb.KLCUCB(), 900), (jb.Thompson(), 2000), (jb.UCB1(), 330)], ids=str)
@pytest.mark.exhaustive
def test_kernels_are_short_and_do_not_spill(policy, most):
    few, many = (kernels.source_of(policy, x, choose=2) for x in (ARMS, jb.Bernoulli(np.linspace(0.1, 0.9, 16))))
    assert most / 2 < kernels.inspect(few, 90).instructions <= most
    assert kernels.measure_resources(few, 90)[0] <= 128
    assert [kernels.measure_resources(source, gpu)[1] for source in (few, many) for gpu in (75, 90)] == [0] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "max_instructions"), [(jb.KLCUCB(), 1000), (jb.Thompson(), 2500), (jb.UCB1(), 400)], ids=str
)
@pytest.mark.exhaustive(but=["UCB1*"])
def test_a_warps_kernel_is_short_and_does_not_spill(policy, max_instructions):
    sources = [kernels.source_of(policy, jb.Bernoulli(np.linspace(0.1, 0.9, count))) for count in (100, 512)]
    assert max_instructions / 3 < kernels.inspect(sources[0], 90).instructions <= max_instructions
    assert [kernels.measure_resources(source, gpu)[1] for source in sources for gpu in (75, 90)] == [0] * 4


@pytest.mark.slow
@pytest.mark.parametrize("arm_count", [10, 100, 512])
@pytest.mark.exhaustive
def test_linucb_in_20_dimensions_does_not_spill(arm_count):
    assert kernels.measure_resources(kernels.source_of(jb.LinUCB(), create_linear(arm_count)), 90)[1] == 0


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 80, 90])
@pytest.mark.exhaustive(but=["90"])
def test_the_oldest_ptxas_that_the_ptx_claims_assembles_it(architecture):
    """The trial reaches every special instruction, and a leaping warp the rest of the translator in float64."""
    ptxas = importlib.metadata.distribution("nvidia-cuda-nvcc-cu11").locate_file("nvidia/cuda_nvcc/bin/ptxas")
    assert "release 11.8" in subprocess.check_output([ptxas, "--version"], text=True)
    for source in create_sources():
        Path("kernel.ptx").write_bytes(ptx := nvrtc.compile_source(source, architecture))
        assert b".version 7.8" in ptx
        subprocess.run([ptxas, f"--gpu-name=sm_{architecture}", "kernel.ptx"], check=True)


@functools.cache
def create_sources():
    with jax.enable_x64(True):
        tasks = [*trial.create_tasks("thread"), *trial.create_tasks("warp")]
        trials = threads.kernel_source([threads._prepare(task).function for task in tasks])
        return trials, kernels.source_of(jb.KLCUCB(), jb.Bernoulli(np.linspace(0.1, 0.9, 40)), engine="leap")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_leaping_kernel_compiles_in_float64(float64):
    source = kernels.source_of(jb.KLCUCB(), ARMS, choose=2, pull=1, engine="leap")
    for architecture in (75, 90):
        assert "DFMA" in kernels.dump_cubin(nvrtc.compile_source(source, architecture, machine_code=True), "-sass")


def test_a_sweep_with_kernels_exports_as_one_program():
    def sweep(cs):
        return jax.vmap(lambda c: jb.rollout(jb.KLCUCB(c), ARMS, KEY, horizon=100, runs=4, backend="cuda").regret)(cs)

    module = jax.export.export(
        jax.jit(sweep),
        platforms=["cuda"],
        disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("__gpu$xla.gpu.ptx")],
    )(jnp.zeros(3)).mlir_module()
    assert module.count("custom_call") == 1
    assert ".entry play" in module


def test_the_kernel_is_refused_on_a_cpu():
    with jax.default_device(CPU), pytest.raises(ValueError, match="not an NVIDIA GPU"):
        jb.rollout(jb.UCB1(), ARMS, KEY, horizon=10, backend="cuda")


def test_a_draw_from_the_first_key_ends():
    """Fused with the hashes that made its key, this draw took exponential time."""

    class Late(jb.Policy):
        weights: np.ndarray

        def init(self, game, key):
            return jax.random.uniform(key)

        def select(self, state, game, t, key):
            return jb.Choice((t.astype(float) + state < self.weights.mean()).astype(int)[None])

    policy, arms = Late(np.full(30, 30.25)), jb.Bernoulli([1.0, 0.0])
    regret = jb.rollout(policy, arms, jax.random.key(0), horizon=100, runs=768).regret[..., -1]
    assert_mean(np.asarray(regret).ravel(), 30.25)
