// A block's share of a matrix product: a square of results, held in its threads' registers.
#pragma once
#include "work.cuh"

// The threads form a square too, and each holds `EACH` by `EACH` results.
constexpr int TILE = 64, ACROSS = 16, EACH = TILE / ACROSS;

// One thread's results. The threads that share its rows are half of its warp.
template <class W>
struct Tile {
  W values[EACH][EACH];

  static FN int row(int i) { return threadIdx.x / ACROSS + i * ACROSS; }
  static FN int column(int j) { return threadIdx.x % ACROSS + j * ACROSS; }

  // Calls `visit(i, j, value)` for each of this thread's results.
  template <class F>
  FN void each(F visit) {
#pragma unroll
    for (int at = 0; at < EACH * EACH; at++) visit(at / EACH, at % EACH, values[at / EACH][at % EACH]);
  }

  // Calls `visit(row, column, value)` in a loop that stays a loop: quick to compile, for what is done once a tile.
  template <class F>
  FN void finish(F visit) const {
    Tile copy = *this;
#pragma unroll 1
    for (int at = 0; at < EACH * EACH; at++)
      visit(row(at / EACH), column(at % EACH), copy.values[at / EACH][at % EACH]);
  }

  // Folds a value of each of the threads that share this one's rows.
  template <class F>
  static FN W across(W value, F combine) {
    for (int apart = ACROSS / 2; apart; apart /= 2) value = combine(value, from_lane(value, threadIdx.x ^ apart));
    return value;
  }
};

// Up to TILE lines of a matrix, along which a product sums. `Data` is anything that can be indexed.
template <class Data>
struct Strip {
  Data data;
  i64 start, lines, line_step, step;
};

template <class Data>
FN Strip<Data> strip(Data data, i64 start, i64 lines, i64 line_step, i64 step) {
  return {data, start, lines, line_step, step};
}

// The part of a strip that is in shared memory at once.
template <class W>
struct Slab {
  static constexpr int DEPTH = sizeof(W) == 4 ? 16 : 8;
  W values[DEPTH][TILE + 1];  // The spare column spreads a line over the memory banks.

  template <class Data>
  FN void load(const Strip<Data>& from, i64 first, int depth) {
#pragma unroll 1
    for (int at = threadIdx.x; at < DEPTH * TILE; at += BLOCK) {
      // Neighbouring threads read neighbours in memory.
      int line = from.step == 1 ? at / DEPTH : at % TILE, k = from.step == 1 ? at % DEPTH : at / TILE;
      bool exists = line < from.lines && k < depth;
      values[k][line] = exists ? from.data[from.start + line * from.line_step + (first + k) * from.step] : W(0);
    }
  }
};

template <class W>
FN Slab<W>* slabs() {
  __shared__ Slab<W> both[2];
  return both;
}

// Adds the dot product of line `r` of `a` and line `c` of `b`, both `len` long, to the result in row `r` and
// column `c`. The whole block calls this together.
template <class W, class A, class B>
FN void add_product(Tile<W>& sums, const Strip<A>& a, const Strip<B>& b, i64 len) {
  Slab<W>&left = slabs<W>()[0], &right = slabs<W>()[1];
#pragma unroll 1
  for (i64 first = 0; first < len; first += left.DEPTH) {
    int depth = least<i64>(left.DEPTH, len - first);
    left.load(a, first, depth);
    right.load(b, first, depth);
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < depth; k++) {
      sums.each([&](int i, int j, W& sum) { sum += left.values[k][sums.row(i)] * right.values[k][sums.column(j)]; });
    }
    __syncthreads();
  }
}
