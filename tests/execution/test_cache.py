"""Compiled programs on disk."""

import os
import stat
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jaxbandits as jb
from jaxbandits.execution import cache, programs

SETTINGS = types.SimpleNamespace(a=0.5)


class Mine(jb.IndexPolicy):
    def index(self, statistics, t, game):
        return statistics.mean + jnp.sqrt(SETTINGS.a * jnp.log(t) / statistics.pulls)


@pytest.fixture(autouse=True)
def _unset_jax_cache_directory():
    """The test suite uses JAX's cache, which turns off the one under test."""
    directory = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield
    jax.config.update("jax_compilation_cache_dir", directory)
    compilation_cache.reset_cache()


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Has an item for each program that is compiled for an empty cache."""
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    stored, store = [], cache.store
    monkeypatch.setattr(cache, "store", lambda *args: stored.append(store(*args)))
    return stored


@pytest.fixture
def play(stored):
    """Simulates as a new process would, and gives the result and the number of programs that it compiled."""

    def play():
        programs._kept.clear()
        stored.clear()
        return jb.simulate(jb.Bernoulli([0.5, 0.4]), Mine(), horizon=300, runs=1), len(stored)

    return play


@pytest.mark.exhaustive
def test_a_second_process_compiles_only_what_is_stale_or_cut_off(play, tmp_path, monkeypatch):
    (first, compiled), (second, compiled_again) = play(), play()
    assert (compiled, compiled_again) == (3, 0)
    assert second.identical(first)

    largest = max((tmp_path / "cache" / "programs").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:5000])
    assert [play()[1] for _ in range(2)] == [1, 0]

    monkeypatch.setattr(SETTINGS, "a", 8.0)
    monkeypatch.setattr(cache, "_MOST_BYTES", sum(path.stat().st_size for path in largest.parent.iterdir()) * 1.1)
    edited, compiled = play()
    assert compiled == 3
    assert not edited.regret.equals(first.regret)
    assert sum(path.stat().st_size for path in largest.parent.iterdir()) <= cache._MOST_BYTES


@pytest.fixture
def entry(stored, tmp_path):
    """The only entry of a cache that was written under a umask which lets the group write."""
    umask = os.umask(0o002)
    try:
        assert cache.Jitted(jnp.negative)(1.0) == -1
    finally:
        os.umask(umask)
    (path,) = (tmp_path / "cache" / "programs").iterdir()
    stored.clear()
    return path


def test_entries_are_private_whatever_the_umask(entry, stored):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (entry.parent, entry)] == [0o700, 0o600]
    assert (cache.Jitted(jnp.negative)(2.0), len(stored)) == (-2, 0)


@pytest.mark.parametrize("cause", ["writable entry", "writable directory", "another owner"])
def test_an_entry_that_others_could_have_written_is_never_unpickled(entry, stored, cause, monkeypatch):
    if cause == "another owner":
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    else:
        (entry if cause == "writable entry" else entry.parent).chmod(0o770)
    with mock.patch.object(cache.serialize_executable, "deserialize_and_load") as deserialize:
        assert (cache.Jitted(jnp.negative)(2.0), len(stored)) == (-2, 1)
    deserialize.assert_not_called()


def test_an_entry_under_another_programs_name_is_a_miss(entry):
    assert cache.Jitted(jnp.square)(3.0) == 9
    (other,) = set(entry.parent.iterdir()) - {entry}
    entry.replace(other)
    assert cache.Jitted(jnp.square)(3.0) == 9


def test_an_entry_with_a_right_checksum_that_does_not_load_is_replaced(entry, stored):
    entry.write_bytes(cache._compute_checksum(entry, b"not a pickle") + b"not a pickle")
    assert [(cache.Jitted(jnp.negative)(2.0), len(stored)) for _ in range(2)] == [(-2, 1), (-2, 1)]


@pytest.mark.parametrize("size", [2, 5000])
def test_a_function_is_known_by_the_constants_that_it_reads(stored, size):
    def last_plus(table, x):
        return cache.Jitted(lambda x, unused: (x + jnp.asarray(table))[-1])(x, 0)

    table = np.zeros(size, np.float32)
    assert (last_plus(table, 1.0), last_plus(table.copy(), 2.0), len(stored)) == (1, 2, 1)
    assert (last_plus(np.append(table[1:], np.float32(4)), 1.0), len(stored)) == (5, 2)


def test_a_function_is_known_by_the_arguments_that_it_reads(stored):
    assert [cache.Jitted(lambda *xs, i=i: -xs[i])(1.0, 2.0) for i in (0, 1)] == [-1, -2]


def test_a_function_that_calls_python_calls_its_own(stored):
    def through(callback):
        return cache.Jitted(lambda x: jax.pure_callback(callback, jax.ShapeDtypeStruct((), x.dtype), x))(4.0)

    assert [through(np.sqrt), through(np.square)] == [2, 16]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_second_tuning_compiles_nothing(stored):
    def tune():
        return jb.tune(jb.UCB1(), jb.Bernoulli([0.9, 0.1]), horizon=100, steps=2, runs=64, progress=False)

    first, compiled = tune(), len(stored)
    second = tune()
    assert (compiled, len(stored)) == (3, 3)
    assert (second.found, second.after) == (first.found, first.after)


def test_the_users_settings_are_respected(play, monkeypatch):
    devices = jax.devices()[:1]
    usual = cache.path_for("program", devices)
    with jax.debug_nans(True):
        assert cache.path_for("program", devices) != usual
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert cache.path_for("program", devices) != usual
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        assert not cache.is_enabled()
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
