// Scalar operations whose StableHLO meaning differs from C's, or for which a GPU has a shorter way.

#define INLINE __device__ __forceinline__

template <class To, class From> INLINE To as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A NaN wins.
template <class T> INLINE T maximum(T a, T b) { return a != a || a > b ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a != a || a < b ? a : b; }
#if __CUDA_ARCH__ >= 800
INLINE float maximum(float a, float b) {
  asm("max.NaN.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float minimum(float a, float b) {
  asm("min.NaN.ftz.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T> INLINE T kept(T x) { return x; }

#ifdef __CUDA_ARCH__
INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE unsigned long long wide_product(unsigned a, unsigned b) {
  unsigned long long product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}
// The compiler cannot see where this value came from.
INLINE float kept(float x) {
  asm("" : "+f"(x));
  return x;
}
#endif

// log(x), given x - 1 as well, within 4 units of rounding and in two thirds of the library's instructions.
// It splits x into a power of 2 and a factor between sqrt(1/2) and sqrt(2).
INLINE float split_logarithm(float x, float less_one) {
  const int bits = as<int>(x), octaves = (unsigned(bits) - 0x3f3504f3) & 0xff800000;
  const float excess = octaves == 0 ? less_one : as<float>(unsigned(bits) - octaves) - 1;
  const float ratio = excess * reciprocal(2 + excess), square = ratio * ratio;
  const float series = 2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7 + square * (2.f / 9))));
  const float value = float(octaves) * (0.69314718f / 0x800000) + ratio * series;
  // The hardware's rough logarithm is right for 0, infinity, NaN and negative numbers.
  return unsigned(bits) - 0x800000 < 0x7f000000 ? value : __log2f(x);
}
INLINE float logarithm(float x) { return split_logarithm(x, x - 1); }
INLINE float logarithm_of_one_plus(float x) { return split_logarithm(1 + x, x); }
INLINE double logarithm(double x) { return log(x); }
INLINE double logarithm_of_one_plus(double x) { return log1p(x); }

// Division by 0 gives all ones, and the one quotient that overflows wraps.
template <class T> INLINE T quotient(T a, T b) {
  return b == 0 ? T(-1) : T(-1) < 0 && b == T(-1) ? T(0ull - a) : T(a / b);
}
template <class T> INLINE T modulo(T a, T b) { return b == 0 ? a : T(-1) < 0 && b == T(-1) ? T(0) : T(a % b); }

// A float outside an integer's range goes to its nearer end, and NaN goes to 0.
template <class T, class Float> INLINE T saturate(Float x, T least, T most) {
  return x != x ? T(0) : x <= Float(least) ? least : x >= Float(most) ? most : T(x);
}

// Signed integers in the total order of the floats that have these bits.
template <class T> INLINE T in_total_order(T bits) { return bits < 0 ? bits ^ T(~0ull >> (65 - 8 * sizeof bits)) : bits; }

// Round to a narrower format, with ties to even and no subnormal numbers.
template <class Bits, int exponent, int mantissa, class Float> INLINE Float narrow(Float x) {
  const int stored = sizeof x == 4 ? 23 : 52, width = 8 * sizeof x - 1 - stored;
  const Bits one = 1, sign = one << (stored + width), infinity = sign - (one << stored);
  Bits bits = as<Bits>(x);
  if constexpr (mantissa < stored) {
    const Bits last = one << (stored - mantissa);
    bits = (bits + (last / 2 - 1) + ((bits & last) != 0)) & ~(last - 1);
  }
  if constexpr (exponent < width) {
    const Bits bias = (one << (width - 1)) - 1, reach = (one << (exponent - 1)) - 1;
    const Bits field = (bits & infinity) >> stored;
    bits = field > bias + reach ? (bits & sign) | infinity : field <= bias - reach ? bits & sign : bits;
  }
  return x != x ? x : as<Float>(bits);
}

// A start index, moved into the range from 0 to `last`.
template <class T> INLINE int clamped(T start, int last) { return start < 0 ? 0 : start > last ? last : int(start); }
