// Products with a sparse matrix, given as vectors of rows and columns in any order.
#include "work.cuh"

// `ranked` lists the entries by row, so a thread finds those of its result by bisection.
KERNEL(sparse_product, any, Exact<i64> rows, Exact<i64> columns, View<W> values, Exact<i64> ranked, i64 entries,
       View<W> dense, i64 depth, i64 width, View<W> out, i64 height) {
  for (i64 item : work) {
    if (item == 0 && entries > 0)
      work.check_index(rows[ranked[0]], height), work.check_index(rows[ranked[entries - 1]], height);
    i64 row = item, column = take(row, width);
    i64 rank = partition_point(entries, [&](i64 i) { return rows[ranked[i]] < row; });
    W sum = 0;
    for (; rank < entries && rows[ranked[rank]] == row; rank++) {
      i64 entry = ranked[rank];
      if (work.check_index(columns[entry], depth)) sum += values[entry] * dense[columns[entry] * width + column];
    }
    out.set(item, sum);
  }
}

// A team takes one entry: the dot product of a row of `a` and a row of `b`.
KERNEL(sampled_product, any, Exact<i64> rows, Exact<i64> columns, View<W> a, i64 a_rows, View<W> b, i64 b_rows,
       i64 depth, View<W> out) {
  for (i64 entry : work) {
    W sum = 0;
    if (work.check_index(rows[entry], a_rows) && work.check_index(columns[entry], b_rows)) {
      for (i64 k : work.share(depth)) sum += a[rows[entry] * depth + k] * b[columns[entry] * depth + k];
    }
    sum = work.sum(sum);
    if (work.lane() == 0) out.set(entry, sum);
  }
}
