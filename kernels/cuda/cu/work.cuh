// How kernels are declared, how their threads share the work, and how they find their elements.
// `launch.rs` writes these structures.
#pragma once
#include "types.cuh"

constexpr int WARP = 32, BLOCK = 256;

// Declares a kernel, whose parameters follow the first: `work`. `types` tells `catalog.rs` what `W` can be:
// integer, single, floating, complex, real, inexact or any. Keep it on the first line, which must not be indented.
#define KERNEL(name, types, ...) \
  template <class W>             \
  __global__ void __launch_bounds__(BLOCK) kernel_##name(Work work, __VA_ARGS__)

// `first`, `first + step`, ... below `limit`, for a range-based loop.
struct Range {
  Index first, limit, step;

  FN Range(Index first, Index limit, Index step) : first(first), limit(limit), step(step) {}
  FN Range begin() const { return *this; }
  FN Index end() const { return limit; }
  FN bool operator!=(Index end) const { return first < end; }
  FN void operator++() { first += step; }
  FN Index operator*() const { return first; }
};

// The value that `lane` of this warp holds. All 32 lanes must call it together.
template <class T>
FN T from_lane(T value, int lane) {
  auto words = bits_as<Several<int, sizeof(T) / 4>>(value);
  for (int& word : words.items) word = __shfl_sync(~0u, word, lane);
  return bits_as<T>(words);
}

// The first thing that went wrong since the host last looked. `Context::download` knows the codes.
struct Fault {
  u64 code;
  i64 index, size;
};

// `count` items, each done by a team of 1, WARP or BLOCK threads. `for (i64 item : work)` visits this team's.
struct Work {
  i64 count, team;
  Fault* fault;

  FN Range begin() const {
    int shift = __popc(team - 1);
    return Range((blockIdx.x * BLOCK + threadIdx.x) >> shift, count, gridDim.x * BLOCK >> shift);
  }
  FN Index end() const { return count; }

  // This thread's place in its team.
  FN int lane() const { return threadIdx.x & (team - 1); }

  // This thread's share of the positions below `limit`. Neighbouring threads get neighbouring positions.
  FN Range share(Index limit, Index first = 0) const { return Range(first + lane(), limit, team); }

  // The same for the first positions of packs.
  FN Range share_packs(Index limit, Index first = 0) const { return Range(first + lane() * PACK, limit, team * PACK); }

  // Folds the team's values with `combine`, in a fixed order, and gives all of them the result.
  template <class T, class F>
  FN T reduce(T value, F combine) const {
    if (team == 1) return value;
    for (int apart = WARP / 2; apart; apart /= 2) value = combine(value, from_lane(value, threadIdx.x ^ apart));
    if (team == WARP) return value;
    __shared__ T partial[BLOCK / WARP];
    if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < BLOCK / WARP; warp++) value = combine(value, partial[warp]);
    __syncthreads();
    return value;
  }

  template <class T>
  FN T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }

  // Waits for the team, whose writes are then visible to all of it.
  FN void meet() const {
    if (team == WARP) __syncwarp();
    if (team == BLOCK) __syncthreads();
  }

  // Whether `0 <= index < size`. If not, the host will hear of it.
  FN bool check_index(i64 index, i64 size) const {
    if (u64(index) < u64(size)) return true;
    if (atomicCAS(&fault->code, 0ull, 1ull) == 0) fault->index = index, fault->size = size;
    return false;
  }

  // Whether an integer can be divided by. If not, the host will hear of it.
  FN bool check_divisor(i64 divisor) const {
    if (divisor == 0) atomicCAS(&fault->code, 0ull, 2ull);
    return divisor != 0;
  }
};

// Removes and returns the last digit of `position` in the base `size`.
template <class T>
FN Index take(T& position, Index size) {
  // A GPU has no divider, and the routine for unsigned numbers is the shorter.
  Index rest = sizeof(Index) == 4 ? Index(u32(position) / u32(size)) : Index(u64(position) / u64(size));
  Index digit = Index(position) - rest * size;
  position = rest;
  return digit;
}

// Maps a row-major position in one shape to an offset in each of `N` layouts.
template <int N>
struct Walk {
  i64 rank;
  struct {
    i64 size, strides[N];
  } dims[16];  // Innermost first.

  FN Several<Index, N> operator()(Index position) const {
    Several<Index, N> offsets = {};
    // Once the rank is known, unrolling makes every index of `dims` a constant.
#pragma unroll(IS_SPECIALISED ? 16 : 1)
    for (int dim = 0; dim < 16; dim++) {
      if (dim == rank) break;
      Index index = dim + 1 < rank ? take(position, dims[dim].size) : position;
#pragma unroll
      for (int k = 0; k < N; k++) offsets[k] += index * Index(dims[dim].strides[k]);
    }
    return offsets;
  }

  // The distance between the elements of a pack in layout `k`: zero or one, where packs have several.
  FN i64 step(int k) const { return dims[0].strides[k]; }
};

// `N` arrays seen as lines along one dimension.
template <int N>
struct Lines {
  Walk<N> starts;
  i64 len, strides[N];

  // The offset in array `k` of a position along the line that begins at `start`.
  FN Index at(Several<Index, N> start, int k, Index position) const { return start[k] + position * Index(strides[k]); }
};
