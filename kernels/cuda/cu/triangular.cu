// Triangular systems by substitution, for sizes beyond cuBLAS's. It takes cuBLAS's own arguments, so running it
// checks their arithmetic.
#include "work.cuh"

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
