// What the decompositions need around the calls of cuSOLVER and cuBLAS. Matrices are dense and column-major.
#include "work.cuh"

// Sets `flag` if any element is a NaN or an infinity.
KERNEL(flag_not_finite, inexact, Exact<W> a, Exact<i32> flag) {
  for (i64 item : work) {
    if (is_nan(a[item] - a[item])) flag[0] = 1;
  }
}

// Replays the `len` exchanges of each LU factorization on the numbers of its rows. Pivots count from 1.
KERNEL(permutation, integer, View<W> pivots, i64 len, Exact<i64> orders, i64 rows) {
  for (i64 matrix : work) {
    i64* order = &orders[matrix * rows];
    for (i64 row = 0; row < rows; row++) order[row] = row;
    for (i64 row = 0; row < len; row++) {
      i64 other = pivots[matrix * len + row] - 1, moved = order[row];
      if (work.check_index(other, rows)) order[row] = order[other], order[other] = moved;
    }
  }
}
