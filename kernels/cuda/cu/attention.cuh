// What our attention and the kernels around cuDNN's have in common.
#pragma once
#include "random.cuh"
#include "tile.cuh"

// A matrix for each head.
template <class W>
struct Heads {
  View<W> data;
  Walk<1> starts;
  i64 rows, columns, row_step, column_step;

  FN i64 at(i64 head, i64 row, i64 column) const { return starts(head)[0] + row * row_step + column * column_step; }

  // The rows from `row` on.
  FN auto by_rows(i64 head, i64 row) const { return strip(data, at(head, row, 0), rows - row, row_step, column_step); }

  // The columns from `column` on, each starting at `row`.
  FN auto by_columns(i64 head, i64 row, i64 column) const {
    return strip(data, at(head, row, column), columns - column, column_step, row_step);
  }

  FN void write(i64 head, i64 top, i64 left, Tile<W>& tile) const {
    i64 start = at(head, top, left);
    tile.finish([&](int i, int j, W value) {
      if (top + i < rows && left + j < columns) data.set(start + i * row_step + j * column_step, value);
    });
  }
};

// The mask of `[heads, queries, keys]` that `dropout` would draw. Without dropout, `is_on` is false.
struct Dropout {
  i64 is_on;
  Stream stream;
  u64 threshold;
  f64 value;

  // Whether the weight at a position is kept, given the block of words that holds its own.
  FN bool keeps(const Several<u32, 4>& words, i64 position) const {
    u32 word = position & 2 ? (position & 1 ? words[3] : words[2]) : (position & 1 ? words[1] : words[0]);
    return word < threshold;
  }
};

// Out of line, as a tile would have sixteen copies of it.
__device__ __noinline__ f64 dropout_factor(Dropout dropout, i64 position) {
  return dropout.keeps(dropout.stream.block(position / 4), position) ? dropout.value : 0;
}
