// Multiplies one dimension by a sparse matrix of taps. The backward pass uses the transpose, so it gathers too.
#include "work.cuh"

// A long window is summed in parts of so many terms. One running sum would round more and more of each term away.
constexpr i64 TERMS_AT_ONCE = 256;

// Without `weights`, each result is a copy of one element.
KERNEL(resample, any, View<W> x, i64 stride, View<W> out, Walk<3> walk, Exact<i64> starts, Exact<i64> sources,
       Exact<W> weights) {
  for (i64 item : work) {
    auto [to, line, row] = walk(item).items;
    W sum = weights ? W(0) : x[line + sources[row] * stride];
    if (weights) {
      for (i64 tap = starts[row]; tap < starts[row + 1];) {
        W part = W(0);
        for (i64 end = tap + TERMS_AT_ONCE; tap < end && tap < starts[row + 1]; tap++) {
          part += weights[tap] * x[line + sources[tap] * stride];
        }
        sum += part;
      }
    }
    out.set(to, sum);
  }
}
