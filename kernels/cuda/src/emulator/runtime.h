// Enough of CUDA for our kernels to run unchanged on the host. Each thread of a block is a fiber.
//
// A warp runs as far as it can, up to the next block barrier, before another starts, and a lane up to the next
// warp barrier. So a missing barrier gives a wrong result in at least one of the two thread orders.
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __constant__ static const
#define __shared__ static
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(threads)

static struct {
  unsigned x;
} threadIdx, blockIdx, gridDim;

namespace emulator {

constexpr int THREADS = 256, LANES = 32, STACK = 128 << 10;
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
enum Status { SUCCESS, WRONG_PARAMETERS, DIVERGENT_BARRIER };

static jmp_buf scheduler, fibers[THREADS];
static State states[THREADS];
static void (*body)(void**);
static void** parameters;

// `swapcontext` makes a system call each time, so it only starts the fibers, and `_longjmp` switches them.
static void pause(State state) {
  states[threadIdx.x] = state;
  if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

static void start(int thread) {
  static char* stacks = (char*)malloc(THREADS * STACK);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks + thread * STACK, .ss_size = STACK};
  makecontext(&context, [] { for (;;) pause(DONE), body(parameters); }, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static bool all(int first, int count, State state) {
  while (count && states[first + count - 1] == state) count--;
  return count == 0;
}

static Status run_block(int flip) {
  do {
    for (int warp = 0; warp < THREADS; warp += LANES) {
      do {
        for (int lane = 0; lane < LANES; lane++) resume((warp + lane) ^ flip);
      } while (all(warp ^ (flip & -LANES), LANES, AT_WARP_BARRIER));
    }
  } while (all(0, THREADS, AT_BLOCK_BARRIER));
  return all(0, THREADS, DONE) ? SUCCESS : DIVERGENT_BARRIER;
}

template <class... P, size_t... I>
void call(void (*kernel)(P...), void** values, std::index_sequence<I...>) {
  kernel(*(P*)values[I]...);
}

template <class... P>
auto positions(void (*)(P...)) {
  return std::index_sequence_for<P...>();
}

template <class... P>
bool accepts(void (*)(P...), const size_t* sizes, size_t count) {
  const size_t expected[] = {sizeof(P)...};
  return count == sizeof...(P) && !memcmp(sizes, expected, sizeof expected);
}

static Status run_grid(unsigned blocks, bool reversed) {
  static bool started;
  for (int thread = 0; thread < THREADS; thread++) {
    if (!started) start(thread);
  }
  started = true;
  gridDim.x = blocks;
  for (unsigned block = 0; block < blocks; block++) {
    blockIdx.x = reversed ? blocks - 1 - block : block;
    if (Status status = run_block(reversed ? THREADS - 1 : 0)) return started = false, status;
  }
  return SUCCESS;
}

template <auto kernel>
int launch(void** values, const size_t* sizes, size_t count, unsigned blocks, bool reversed) {
  if (!accepts(kernel, sizes, count)) return WRONG_PARAMETERS;
  parameters = values;
  body = [](void** values) { call(kernel, values, positions(kernel)); };
  return run_grid(blocks, reversed);
}

using Launcher = int (*)(void**, const size_t*, size_t, unsigned, bool);

}  // namespace emulator

inline void __syncthreads() { emulator::pause(emulator::AT_BLOCK_BARRIER); }
inline void __syncwarp() { emulator::pause(emulator::AT_WARP_BARRIER); }

static int __shfl_sync(unsigned, int value, int lane) {
  static int values[emulator::THREADS];
  values[threadIdx.x] = value;
  __syncwarp();
  value = values[(threadIdx.x & ~31) + (lane & 31)];
  __syncwarp();
  return value;
}

template <class T>
T atomicCAS(T* address, T expected, T value) {
  return *address == expected ? std::exchange(*address, value) : *address;
}

template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }
template <class T> T sinpi(T x) { return sinl(M_PIl * fmodl(x, 2)); }
template <class T> T cospi(T x) { return cosl(M_PIl * fmodl(x, 2)); }
inline float rsqrt(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

// These two are inline PTX on a GPU.
inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }

template <class T>
T erfcx(T x) {
  if (x > 100) return (1 - (0.5L - (0.75L - 1.875L / x / x) / x / x) / x / x) / (x * sqrtl(M_PIl));
  return expl((long double)x * x) * erfcl(x);
}

// The point between -40 and 40 at which a rising function reaches `y`, by bisection.
template <class F>
long double invert(F f, long double y) {
  long double low = -40, high = 40;
  for (int step = 0; step < 200; step++) (f((low + high) / 2) < y ? low : high) = (low + high) / 2;
  return low;
}

template <class T>
T erfinv(T y) {
  return fabs(y) < 1 ? copysignl(invert(erfl, fabs(y)), y) : fabs(y) == 1 ? y * INFINITY : NAN;
}

template <class T>
T normcdfinv(T p) {
  if (!(p > 0 && p < 1)) return p == 0 ? -INFINITY : p == 1 ? INFINITY : NAN;
  return invert([](long double x) { return erfcl(-x * M_SQRT1_2l) / 2; }, p);
}
