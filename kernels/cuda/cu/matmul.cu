// The matrix product where cuBLAS has none: for integers, and for sizes beyond 32 bits. It takes cuBLAS's own
// arguments, so running it checks their arithmetic.
#include "tile.cuh"

// c = op(a) op(b), plus c if `accumulate`.
KERNEL(gemm, any, Matrices<W> a, Matrices<W> b, Matrices<W> c, i64 m, i64 n, i64 k, i64 accumulate) {
  for (i64 item : work) {
    i64 top = take(item, div_ceil(m, TILE)) * TILE, left = take(item, div_ceil(n, TILE)) * TILE;
    i64 a_row = a.transposed ? a.ld : 1, b_column = b.transposed ? 1 : b.ld;
    Tile<W> sums = {};
    // A tile's columns are c's rows, so that neighbouring threads write neighbours.
    add_product(sums, strip(b.data, item * b.stride + left * b_column, n - left, b_column, b.transposed ? b.ld : 1),
                strip(a.data, item * a.stride + top * a_row, m - top, a_row, a.transposed ? 1 : a.ld), k);
    sums.finish([&](int i, int j, W sum) {
      i64 row = top + j, column = left + i, at = item * c.stride + column * c.ld + row;
      if (row < m && column < n) c.data.set(at, accumulate ? c.data[at] + sum : sum);
    });
  }
}
