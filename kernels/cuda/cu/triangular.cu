// The triangles of matrices, and triangular systems.
#include "work.cuh"

// `out` is row-major, and `walk` gives the offset in `x` of each of its elements.
KERNEL(keep_triangle, any, View<W> x, View<W> out, Walk<1> walk, i64 rows, i64 columns, i64 upper, i64 diagonal) {
  for (i64 item : work) {
    i64 rest = item, column = take(rest, columns), row = take(rest, rows);
    bool is_kept = upper ? column - row >= diagonal : column - row <= diagonal;
    out.set(item, is_kept ? x[walk(item)[0]] : W(0));
  }
}

// Substitution, for sizes beyond cuBLAS's. It takes cuBLAS's own arguments, so running it checks their arithmetic.
// Replaces each column-major `m` by `n` matrix `x` with the solution of `solution op(a) = x`. A team takes a row.
KERNEL(trsm, inexact, Matrices<W> a, i64 upper, i64 unit, Exact<W> x, i64 m, i64 n) {
  for (i64 matrix : work) {
    i64 row = take(matrix, m);
    W* own = &x[matrix * m * n + row];
    auto op_a = [&](i64 i, i64 j) { return a.data[matrix * a.stride + (a.transposed ? j + i * a.ld : i + j * a.ld)]; };
    bool forward = upper != a.transposed;
    for (i64 step = 0; step < n; step++) {
      i64 j = forward ? step : n - 1 - step;
      W known = 0;
      for (i64 i : forward ? work.share(j) : work.share(n, j + 1)) known += own[i * m] * op_a(i, j);
      known = work.sum(known);
      if (work.lane() == 0) own[j * m] = unit ? own[j * m] - known : (own[j * m] - known) / op_a(j, j);
      work.meet();
    }
  }
}
