// The GPU yardstick: Bernoulli arms written by hand. It takes the shortcuts that the library may not: rough
// intrinsics, 24-bit uniforms, ties to the first arm, and rewards tied to the round. ARMS, CHOOSE, THREADS_PER_RUN
// (1 or 32) and one of KLCUCB, THOMPSON and UCB1 are defined before this text.

struct Words { unsigned at[4]; };

__device__ Words philox(unsigned run, unsigned t, unsigned use) {
  Words w = {{run, t, use, 0}};
  for (unsigned i = 0; i < 10; i++) {
    const unsigned long long left = 0xD2511F53ull * w.at[0], right = 0xCD9E8D57ull * w.at[2];
    w = {{unsigned(right >> 32) ^ w.at[1] ^ i * 0x9E3779B9u, unsigned(right),
          unsigned(left >> 32) ^ w.at[3] ^ i * 0xBB67AE85u, unsigned(left)}};
  }
  return w;
}

__device__ float uniform(unsigned word) { return ((word >> 8) + 0.5f) / 16777216; }

// Two Newton steps down from the least of three upper bounds.
__device__ float kl_bound(float p, float level) {
  if (p >= 1) return 1;
  const float p_log_p = p > 0 ? p * __logf(p) : 0, entropy = p_log_p + (1 - p) * __logf(1 - p);
  float q = fminf(p + sqrtf(level / 2), p + sqrtf(2 * p * level) + 2 * level);
  q = fminf(fminf(q, 1 - (1 - p) * __expf(__fdividef(p_log_p - level, 1 - p))), 0.999999f);
  for (int step = 0; step < 2; step++) {
    const float excess = entropy - p * __logf(q) - (1 - p) * __logf(1 - q) - level;
    q -= __fdividef(excess * q * (1 - q), fmaxf(q - p, 1e-9f));
  }
  return q;
}

// Marsaglia and Tsang's proposal, or a negative number if it is rejected.
__device__ float gamma_attempt(float shape, float normal, float u) {
  const float centre = shape - 1.f / 3, root = 1 + normal * rsqrtf(9 * centre);
  const float cube = root * root * root, square = normal * normal;
  const bool kept = u < 1 - 0.0331f * square * square || __logf(u) < square / 2 + centre * (1 - cube + __logf(cube));
  return root > 0 && kept ? centre * cube : -1;
}

__device__ float beta_odds(float a, float b, unsigned run, unsigned t, unsigned arm) {
  for (unsigned attempt = 1;; attempt++) {
    const Words w = philox(run, t, attempt << 16 | arm);
    const float radius = sqrtf(-2 * __logf(uniform(w.at[0]))), angle = 6.2831853f * (uniform(w.at[1]) - 0.5f);
    const float x = gamma_attempt(a, radius * __cosf(angle), uniform(w.at[2]));
    const float y = gamma_attempt(b, radius * __sinf(angle), uniform(w.at[3]));
    if (x > 0 && y > 0) return __fdividef(x, y);
  }
}

// A thread holds every THREADS_PER_RUN-th arm.
const int SLOTS = (ARMS + THREADS_PER_RUN - 1) / THREADS_PER_RUN;

extern "C" __global__ void __launch_bounds__(THREADS) play(void* sizes, void* arm_means, void* counts) {
  const int runs = ((int*)sizes)[0], horizon = ((int*)sizes)[1], first = THREADS_PER_RUN > 1 ? threadIdx.x : 0;
  const int run = THREADS_PER_RUN > 1 ? blockIdx.x : blockIdx.x * THREADS + threadIdx.x;
  if (run >= runs) return;
  float pulls[SLOTS] = {}, wins[SLOTS] = {}, means[SLOTS], scores[SLOTS];
#pragma unroll
  for (int slot = 0; slot < SLOTS; slot++) {
    const int arm = slot * THREADS_PER_RUN + first;
    means[slot] = arm < ARMS ? ((float*)arm_means)[arm] : 0;
  }
  for (int t = 0; t < horizon; t++) {
    const float budget = __logf(fmaxf(t, 3));
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      const int arm = slot * THREADS_PER_RUN + first;
      const float share = __fdividef(1, pulls[slot]), mean = wins[slot] * share;
#if defined(THOMPSON)
      scores[slot] = beta_odds(1 + wins[slot], 1 + pulls[slot] - wins[slot], run, t, arm);
#elif defined(KLCUCB)
      scores[slot] = pulls[slot] == 0 ? 1e9f : kl_bound(mean, budget * share);
#else
      scores[slot] = pulls[slot] == 0 ? 1e9f : mean + sqrtf(2 * budget * share);
#endif
      if (arm >= ARMS) scores[slot] = -2;
    }
#pragma unroll
    for (int pick = 0; pick < CHOOSE; pick++) {
      const float u = uniform(philox(run, t, pick / 4).at[pick % 4]);
      float best = -1;
      int winner = 0;
#pragma unroll
      for (int slot = 0; slot < SLOTS; slot++) if (scores[slot] > best) best = scores[slot], winner = slot;
      if (THREADS_PER_RUN > 1) {
        // Scores are not negative, so their bits are in the same order.
        const bool is_best = as<int>(best) == warp_maximum(as<int>(best));
        if (warp_minimum(is_best ? first : 32) != first) winner = -1;
      }
#pragma unroll
      for (int slot = 0; slot < SLOTS; slot++) {
        if (slot == winner) scores[slot] = -2, pulls[slot] += 1, wins[slot] += u < means[slot];
      }
    }
  }
#pragma unroll
  for (int slot = 0; slot < SLOTS; slot++) {
    const long long arm = slot * THREADS_PER_RUN + first;
    if (arm < ARMS) ((float*)counts)[arm * runs + run] = pulls[slot];
  }
}
