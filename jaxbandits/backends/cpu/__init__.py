"""Rules for XLA on a CPU, where the runs of a batch fill the vector lanes."""

from jaxbandits.backends import batch
from jaxbandits.backends.cpu import arms, elementary, kernel, ranking, rejection, tiling, vectorise
from jaxbandits.backends.loops import BATCHED_LOOPS
from jaxbandits.numerics import arms as plain_arms
from jaxbandits.numerics import elementary as plain_elementary
from jaxbandits.numerics import keys
from jaxbandits.numerics import ranking as plain_ranking
from jaxbandits.numerics import rejection as plain_rejection
from jaxbandits.numerics.dispatch import Rules

RULES = Rules(
    "cpu",
    {
        **BATCHED_LOOPS,
        batch.anywhere: arms.anywhere,
        batch.map_runs: vectorise.map_runs,
        batch.time_loop: kernel.as_one_kernel,
        batch.until_each_ends: tiling.in_turns,
        keys.random_words: elementary.random_words,
        plain_arms.largest: arms.largest,
        plain_arms.put: arms.put,
        plain_arms.take: arms.take,
        plain_arms.total: arms.total,
        plain_elementary.expm1: elementary.expm1,
        plain_elementary.log: elementary.log,
        plain_elementary.log1p: elementary.log1p,
        plain_ranking.top: ranking.top,
        plain_rejection.reject_until_accepted: rejection.reject_until_accepted,
    },
)

COMPILER_OPTIONS = {
    # XLA leaves half of an AVX-512 register unused by default. A processor without them ignores this.
    "xla_cpu_prefer_vector_width": 512,
    # At its usual level 3, LLVM unrolls the loops over a narrow tile instead of vectorising them.
    "xla_backend_optimization_level": 2,
}
