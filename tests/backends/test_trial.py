"""The trial before a kernel's first use: what it reaches, and what follows when it fails."""

import re
import warnings

import host_build
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandits as jb
from jaxbandits.backends.cuda import device, nvrtc, source, threads, trial

pytestmark = pytest.mark.slow

FEW_ARMS, MANY_ARMS = jb.Bernoulli([0.5, 0.4]), jb.Bernoulli([0.5] + [0.4] * 39)


def get_trial_source(*layouts):
    tasks = [task for layout in layouts for task in trial.create_tasks(layout)]
    return threads.kernel_source([threads._prepare(task).function for task in tasks])


@pytest.mark.parametrize("layout", ["thread", "warp"])
@pytest.mark.exhaustive
def test_the_trial_passes(layout, either_precision):
    with host_build.emulate_gpu(run_trial=True), warnings.catch_warnings(action="error"):
        assert device.find_trial_failure(jax.devices()[0], layout) is None


def test_the_trial_reaches_every_line_that_only_a_gpu_executes(monkeypatch):
    monkeypatch.setattr(nvrtc, "_OPTIONS", (*nvrtc._OPTIONS, "--generate-line-info"))
    text = get_trial_source("thread", "warp")
    ptx = nvrtc.compile_source.__wrapped__(text, 90).decode()
    (file_number,) = re.findall(r'\.file\s+(\d+) "[^"]*kernel.cu"', ptx)
    reached = set(map(int, re.findall(rf"(?:\.loc|inlined_at)\s+{file_number} (\d+)", ptx)))
    lines = enumerate(source.read_headers().splitlines(), 1)
    special = {number: line for number, line in lines if re.search(r"\basm\(|\b__\w+\(", line)}
    assert len(special) >= 14
    assert [line for number, line in special.items() if number not in reached] == []
    for instruction in ("div.full.ftz.f32", "sqrt.approx.ftz.f32", "ld.shared", "clz.b32", "popc."):
        assert instruction in ptx


def test_the_warp_trial_does_not_depend_on_the_order_of_a_reduction(monkeypatch):
    """Of several NaNs, JAX's argmax gives whichever its reduction takes first, and XLA chooses that order."""
    task = trial.create_tasks("warp")[0]

    def compute_results():
        return jax.jit(jax.vmap(lambda per_lane: task.function(None, per_lane), -1))(task.per_lane)

    def find_last_nan_or_argmax(x):
        last_nan = jnp.where(jnp.isnan(x), jnp.arange(len(x)), -1).max()
        return jnp.where(last_nan < 0, lax.argmax(x, 0, int), last_nan)

    expected = compute_results()
    monkeypatch.setattr(jnp, "argmax", find_last_nan_or_argmax)
    np.testing.assert_array_equal(compute_results()["argmax"], expected["argmax"])


FAULTS = {
    "reciprocal": ("thread", "#define reciprocal(x) (1.00002f / (x))", "log|reciprocal"),
    "wide_product": ("thread", "#define wide_product(a, b) (1ll * int(a) * int(b))", "upper word"),
    "log2": ("thread", "#undef __log2f\n#define __log2f(x) 0", "log"),
    "clz": ("thread", "#define __clz(x) __clz((x) | 1)", "clz"),
    "shuffle": ("warp", "#define __shfl_sync(mask, x, source) __shfl_sync(mask, x, (source) & 30)", "."),
    "vote": ("warp", "#undef __all_sync\n#define __all_sync(mask, x) (count_votes(mask, x) >= 31)", "all"),
    "barrier": ("warp", "#define __syncwarp(mask)", "memory"),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.exhaustive(but=["barrier"])
def test_a_faulty_instruction_is_found_and_named(name):
    layout, fault, operation = FAULTS[name]
    with host_build.emulate_gpu(lambda text, *args: host_build.launch(f"{fault}\n{text}", *args)):
        assert re.search(operation, trial.find_mismatch(trial.create_tasks(layout), jax.devices()[0], 90))


@pytest.mark.exhaustive
def test_a_reduction_that_drops_a_nan_is_found():
    with host_build.emulate_gpu(
        lambda text, *args: host_build.launch(text.replace("x != x ? 0x7fffffff : ", ""), *args)
    ):
        assert "a NaN wins" in trial.find_mismatch(trial.create_tasks("warp"), jax.devices()[0], 90)


def _refuse(*args):
    raise jax.errors.JaxRuntimeError("INTERNAL: CUDA_ERROR_UNSUPPORTED_PTX_VERSION")


def _miscompute(*args):
    return [jnp.flip(output, -1) for output in host_build.launch(*args)]


def _refuse_later(source, architecture, blocks, inputs, outputs):
    return jax.ffi.ffi_call("not_there", outputs)(*inputs)


@pytest.mark.parametrize(
    ("launcher", "why"), [(_refuse, "PTX_VERSION"), (_miscompute, "wrong answer"), (_refuse_later, "not_there")]
)
def test_a_launch_that_fails_or_miscomputes_ends_in_xla(launcher, why):
    with (
        host_build.emulate_gpu(launcher, run_trial=launcher is not _refuse_later),
        pytest.warns(UserWarning, match=f"Using plain XLA.*{why}"),
    ):
        result = jb.simulate(FEW_ARMS, jb.Oracle(), horizon=20, runs=4)
    assert result.backend.item() == "xla"
    assert (result.final_pulls.sel(arm=0) == 20).all()


@pytest.mark.exhaustive
def test_a_fault_in_shuffles_leaves_a_thread_for_each_run_in_use():
    fault = FAULTS["shuffle"][1]
    with host_build.emulate_gpu(lambda text, *args: host_build.launch(f"{fault}\n{text}", *args), run_trial=True):
        with pytest.warns(UserWarning, match="Using plain XLA.*wrong answer"):
            assert jb.simulate(MANY_ARMS, jb.Oracle(), horizon=20, runs=4).backend.item() == "xla"
        assert jb.simulate(FEW_ARMS, jb.Oracle(), horizon=20, runs=4).backend.item() == "cuda"
        with pytest.raises(ValueError, match="wrong answer"):
            jb.simulate(MANY_ARMS, jb.Oracle(), horizon=20, runs=4, backend="cuda")


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("if (threadIdx.x < 16) __syncwarp(~0u);", "different exchanges"),
        ("if (threadIdx.x % 2) *(int*)out = shuffle(1, 0); else *(int*)out = -shuffle(1, 0);", "different exchanges"),
        ("__syncwarp(0xffff);", "left out"),
    ],
)
def test_the_host_build_rejects_threads_that_do_not_meet(body, why):
    text = f'{source.read_headers()}\nextern "C" void {source.KERNEL}(void* out) {{ {body} }}'
    with pytest.raises(Exception, match=why):
        jax.block_until_ready(host_build.launch(text, 90, 1, [], [jax.ShapeDtypeStruct((1,), jnp.int32)]))
