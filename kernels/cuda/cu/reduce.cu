// Sums, products and extremes over any set of dimensions.
#include "reduce.cuh"

// Writes `[chunks, count]` results.
KERNEL(reduce, any, Op op, View<W> x, Sets<1> sets, View<W> out) {
  for (i64 item : work) {
    W total = identity<W>(op);
    sets.each(work, sets(item), [&](auto at) { total = apply(op, total, x[at[0]]); });
    total = work.reduce(total, [=](W a, W b) { return apply(op, a, b); });
    if (work.lane() == 0) out.set(item, total);
  }
}
