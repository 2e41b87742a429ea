// Multiplies one dimension by a sparse matrix of taps. The backward pass uses the transpose, so it gathers too.
#include "work.cuh"

// Without `weights`, each result is a copy of one element.
KERNEL(resample, any, View<W> x, i64 stride, View<W> out, Walk<3> walk, Exact<i64> starts, Exact<i64> sources,
       Exact<W> weights) {
  for (i64 item : work) {
    auto [to, line, row] = walk(item).items;
    W sum = weights ? W(0) : x[line + sources[row] * stride];
    if (weights) {
      for (i64 tap = starts[row]; tap < starts[row + 1]; tap++) sum += weights[tap] * x[line + sources[tap] * stride];
    }
    out.set(to, sum);
  }
}
