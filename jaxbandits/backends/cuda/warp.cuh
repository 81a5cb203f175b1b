// Exchanges between the 32 threads of a warp, all of which must make the same call.

const unsigned ALL_THREADS = 0xffffffff;

INLINE void synchronize() { __syncwarp(ALL_THREADS); }

// The x of thread `source` modulo 32.
template <class T> INLINE T shuffle(T x, int source) { return T(__shfl_sync(ALL_THREADS, +x, source)); }
// The x of the thread whose number differs from this one's in `bits`.
template <class T> INLINE T shuffle_xor(T x, int bits) { return T(__shfl_xor_sync(ALL_THREADS, +x, bits)); }

INLINE bool warp_any(bool x) { return __any_sync(ALL_THREADS, x); }
INLINE bool warp_all(bool x) { return __all_sync(ALL_THREADS, x); }

// Reductions of 32-bit integers.
#if __CUDA_ARCH__ >= 800
template <class T> INLINE T warp_sum(T x) { return __reduce_add_sync(ALL_THREADS, x); }
template <class T> INLINE T warp_maximum(T x) { return __reduce_max_sync(ALL_THREADS, x); }
template <class T> INLINE T warp_minimum(T x) { return __reduce_min_sync(ALL_THREADS, x); }
#else
template <class T> INLINE T warp_sum(T x) {
  for (int bits = 1; bits < 32; bits *= 2) x = unsigned(x) + shuffle_xor(x, bits);
  return x;
}
template <class T> INLINE T warp_maximum(T x) {
  for (int bits = 1; bits < 32; bits *= 2) x = maximum(x, shuffle_xor(x, bits));
  return x;
}
template <class T> INLINE T warp_minimum(T x) { return ~warp_maximum(T(~x)); }
#endif

// Floats are reduced as integers in the same order. The greatest of those is a NaN, which must win.
INLINE float warp_maximum(float x) {
  return as<float>(in_total_order(warp_maximum(x != x ? 0x7fffffff : in_total_order(as<int>(x)))));
}
INLINE float warp_minimum(float x) { return -warp_maximum(-x); }
