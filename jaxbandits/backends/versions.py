"""Everything that depends on the version of JAX."""

import jax

# The mark that makes a loop one native kernel is not a public interface. Later versions get the
# ordinary loop until they are tested.
HAS_SINGLE_KERNEL = jax.__version_info__ < (0, 13)

# Inside a single kernel, this one version copies the whole array at each write.
WRITES_COPY = jax.__version_info__ == (0, 11, 1)

# This one version never finishes compiling Thompson sampling for a single lane on a CPU.
FEWEST_LANES = 8 if jax.__version_info__ == (0, 11, 1) else 1

# Before this, `lax.mulhi` does not compile for several devices.
MULHI_SHARDS = jax.__version_info__ >= (0, 12)

# Later versions refuse a `shard_map` that only turns off the checks of the one around it.
NESTS_SHARD_MAP = jax.__version_info__ < (0, 12, 1)
