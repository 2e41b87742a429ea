// Copies between layouts and dtypes.
#include "map.cuh"

template <int SIZE>
FN void move_bytes(Work work, const void* from, void* to, const Walk<2>& walk, int count) {
  for (Index item : work) {
    auto offsets = walk(item * count);
    for (int i = 0; i < count; i++) {
      auto at = [&](int k) { return offsets[k] + i * Index(walk.step(k)); };
      ((Aligned<SIZE>*)to)[at(1)] = ((const Aligned<SIZE>*)from)[at(0)];
    }
  }
}

// Moves pieces of `size` bytes, whatever they hold. An item of work is `count` of them along the innermost dimension.
KERNEL(move, integer, View<W> from, View<W> to, Walk<2> walk, i64 size, i64 count) {
  specialise(work, from, to, walk, size, count);
  switch (size) {
    case 1: return move_bytes<1>(work, from.data, to.data, walk, count);
    case 2: return move_bytes<2>(work, from.data, to.data, walk, count);
    case 4: return move_bytes<4>(work, from.data, to.data, walk, count);
    case 8: return move_bytes<8>(work, from.data, to.data, walk, count);
    default: return move_bytes<16>(work, from.data, to.data, walk, count);
  }
}

constexpr int SIDE = 32;

// A copy whose source is contiguous along `rows` and whose target is along `columns`. A square goes through
// shared memory, so that both the reads and the writes are coalesced.
KERNEL(transpose, floating, View<W> from, View<W> to, Walk<2> matrices, i64 rows, i64 row_step, i64 columns,
       i64 column_step) {
  specialise(work, from, to, matrices, rows, row_step, columns, column_step);
  __shared__ W square[SIDE][SIDE + 1];  // The spare column spreads a column over all memory banks.
  int across = threadIdx.x % SIDE;
  for (Index item : work) {
    Index left = take(item, div_ceil(columns, SIDE)) * SIDE, top = take(item, div_ceil(rows, SIDE)) * SIDE;
    auto start = matrices(item);
#pragma unroll
    for (int first = 0; first < SIDE; first += BLOCK / SIDE) {
      int down = first + threadIdx.x / SIDE;
      Index row = top + across, column = left + down;
      if (row < Index(rows) && column < Index(columns))
        square[across][down] = from[start[0] + column * Index(column_step) + row];
    }
    __syncthreads();
#pragma unroll
    for (int first = 0; first < SIDE; first += BLOCK / SIDE) {
      int down = first + threadIdx.x / SIDE;
      Index row = top + down, column = left + across;
      if (row < Index(rows) && column < Index(columns))
        to.set(start[1] + row * Index(row_step) + column, square[down][across]);
    }
    __syncthreads();
  }
}

UNARY(convert, any, x)
