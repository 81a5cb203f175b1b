import gc
from fnmatch import fnmatchcase

import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest

from jaxbandits.backends import choice
from jaxbandits.backends.cuda import rules as kernel

matplotlib.use("Agg")
# Tracing makes millions of small objects, and collecting them as often as usual takes a seventh of the time.
gc.set_threshold(100_000, 20, 100)
# No test reads the source locations inside a program, and writing them out is slow.
jax.config.update("jax_traceback_in_locations_limit", 0)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the costly cases")
    parser.addoption("--exhaustive-only", action="store_true", help="run only the cases that a plain run leaves out")
    parser.addoption("--draws", type=int, default=4, help="random combinations for each law in test_combinations.py")


def pytest_configure(config):
    """Workers and later runs share compiled programs, keyed by their contents. `--cache-clear` deletes them."""
    jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("programs")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _is_exhaustive(item):
    marker = item.get_closest_marker("exhaustive")
    return marker is not None and not any(fnmatchcase(item.callspec.id, case) for case in marker.kwargs.get("but", ()))


def pytest_collection_modifyitems(config, items):
    for item in items:
        if isinstance(item, pytest.DoctestItem):
            item.add_marker(pytest.mark.slow)
    if not config.getoption("exhaustive"):
        is_selected = {item: _is_exhaustive(item) == config.getoption("exhaustive_only") for item in items}
        config.hook.pytest_deselected(items=[item for item in items if not is_selected[item]])
        items[:] = filter(is_selected.get, items)


@pytest.fixture(autouse=True)
def _use_scratch_directory(tmp_path, monkeypatch):
    """Examples write files by relative paths."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent / "cache"))
    yield
    plt.close("all")


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def either_precision(request):
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


RULES = {
    "reference": choice.REFERENCE.rules,
    "cpu": choice.CPU.rules,
    "gpu": choice.ACCELERATOR.rules,
    "thread": kernel.THREAD_RULES,
    "warp": kernel.WARP_RULES,
}


@pytest.fixture(params=RULES)
def any_rules(request):
    """Each back end's rules for the operations."""
    with RULES[request.param].in_use():
        yield


@pytest.fixture
def cpu_rules():
    with RULES["cpu"].in_use():
        yield


@pytest.fixture(autouse=True)
def _promotion(request):
    """Mixing types or ranks is an error in every thread, except in examples, which run as a user's code would."""
    is_example = isinstance(request.node, pytest.DoctestItem) or request.node.get_closest_marker("usual_promotion")
    jax.config.update("jax_numpy_dtype_promotion", "standard" if is_example else "strict")
    jax.config.update("jax_numpy_rank_promotion", "allow" if is_example else "raise")
