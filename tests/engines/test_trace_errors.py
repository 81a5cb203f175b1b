"""A traced value in a user's shape, slice or mask gets a message with the line and the remedy."""

import jax.numpy as jnp
import pytest

import jaxbandits as jb


@pytest.mark.parametrize(
    ("compute_bonus", "remedy"),
    [
        (lambda t, game: jnp.zeros(game.horizon), "game.horizon is a float array.*static=True"),
        (lambda t, game: jnp.zeros((int(game.horizon), 2)), "game.horizon is a float array"),
        (lambda t, game: jnp.arange(game.horizon), "game.horizon is a float array"),
        (lambda t, game: jnp.zeros(t), "fixed integer for a shape"),
        (lambda t, game: jnp.zeros(5)[:t], "fixed integer for a shape or a slice"),
        (lambda t, game: jnp.zeros(5)[jnp.arange(5.0) < t], r"jnp.where\(mask"),
    ],
)
def test_a_traced_size_is_reported_with_its_line(compute_bonus, remedy):
    class Custom(jb.IndexPolicy):
        def index(self, statistics, t, game):
            return statistics.mean + compute_bonus(t, game).sum()

    with pytest.raises(TypeError, match=rf"test_trace_errors.py:\d+,\n.*\n.*{remedy}"):
        jb.simulate(jb.Bernoulli([0.5, 0.4]), Custom(), horizon=10)
