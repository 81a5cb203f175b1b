// What a kernel needs of CUDA, on a CPU. A block's 32 threads are coroutines, which meet at each exchange.

#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__ static thread_local
#define __forceinline__ static inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __log2f log2f
#define __logf logf
#define __expf expf
#define __sinf sinf
#define __cosf cosf
#define __fdividef(a, b) ((a) / (b))
#define rsqrtf rsqrt
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
inline float reciprocal(float x) { return 1 / x; }
inline unsigned long long wide_product(unsigned a, unsigned b) { return 1ull * a * b; }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

static thread_local struct { int x; } blockIdx, threadIdx;

enum Status { SUCCEEDED, DIVERGED, PARTIAL_MASK, OUT_OF_BOUNDS };

static thread_local bool is_out_of_bounds;
static int check_offset(int offset, int size) {
  if (offset >= 0 && offset < size) return offset;
  is_out_of_bounds = true;
  return 0;
}

struct Warp {
  struct Thread {
    jmp_buf context;
    void* call_site;  // Null once the thread has returned.
    unsigned mask;
    uint64_t value;
    char stack[1 << 20];
  } threads[32];
  uint64_t values[32];
  jmp_buf scheduler;
  void (*kernel)(void**);
  void** arguments;
};
static thread_local Warp* warp;

// Wait until every thread has given its value, and then return them all.
__attribute__((noinline)) static const uint64_t* exchange(void* call_site, unsigned mask, uint64_t value) {
  Warp::Thread& thread = warp->threads[threadIdx.x];
  thread.call_site = call_site, thread.mask = mask, thread.value = value;
  if (!_setjmp(thread.context)) _longjmp(warp->scheduler, 1);
  return warp->values;
}

// The kernel's own functions are inlined, so each exchange in its source has a return address of its own.
#define COLLECTIVE __attribute__((noipa)) static
#define EXCHANGE(value) exchange(__builtin_return_address(0), mask, value)

template <class T> COLLECTIVE T __shfl_sync(unsigned mask, T x, int source) {
  uint64_t bits = 0;
  memcpy(&bits, &x, sizeof x);
  memcpy(&x, EXCHANGE(bits) + (source & 31), sizeof x);
  return x;
}
#define __shfl_xor_sync(mask, value, bits) __shfl_sync(mask, value, threadIdx.x ^ (bits))
COLLECTIVE int count_votes(unsigned mask, bool x) {
  const uint64_t* values = EXCHANGE(x);
  int count = 0;
  for (int thread = 0; thread < 32; thread++) count += values[thread];
  return count;
}
#define __any_sync(mask, x) (count_votes(mask, x) > 0)
#define __all_sync(mask, x) (count_votes(mask, x) == 32)
COLLECTIVE void __syncwarp(unsigned mask) { EXCHANGE(0); }

static void run_thread() {
  while (true) {
    exchange(nullptr, ~0u, 0);
    warp->kernel(warp->arguments);
  }
}

// `swapcontext` makes a system call, so it only starts a thread, and `_longjmp` does the switching.
static void start_thread(Warp::Thread& thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack, 0, sizeof thread.stack};
  makecontext(&context, run_thread, 0);
  if (!_setjmp(warp->scheduler)) setcontext(&context);
}

static void resume_thread(Warp::Thread& thread) {
  if (!_setjmp(warp->scheduler)) _longjmp(thread.context, 1);
}

// Odd blocks run their threads in reverse, so that a missing barrier shows in either direction.
static Status run_block() {
  do {
    for (int turn = 0; turn < 32; turn++) resume_thread(warp->threads[threadIdx.x = blockIdx.x % 2 ? 31 - turn : turn]);
    for (int thread = 0; thread < 32; thread++) {
      if (warp->threads[thread].call_site != warp->threads[0].call_site) return DIVERGED;
      if (warp->threads[thread].mask != ~0u) return PARTIAL_MASK;
      warp->values[thread] = warp->threads[thread].value;
    }
  } while (warp->threads[0].call_site);
  return SUCCEEDED;
}

static Status run_grid(int blocks, void (*kernel)(void**), void** arguments) {
  warp = new Warp;
  warp->kernel = kernel, warp->arguments = arguments;
  for (threadIdx.x = 0; threadIdx.x < 32; threadIdx.x++) start_thread(warp->threads[threadIdx.x]);
  Status status = SUCCEEDED;
  is_out_of_bounds = false;
  for (blockIdx.x = 0; blockIdx.x < blocks && status == SUCCEEDED; blockIdx.x++) status = run_block();
  delete warp;
  return is_out_of_bounds ? OUT_OF_BOUNDS : status;
}
