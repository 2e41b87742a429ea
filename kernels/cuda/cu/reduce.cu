// Sums, products and extremes over any set of dimensions.
#include "reduce.cuh"

// Writes `[chunks, count]` results.
KERNEL(reduce, any, Op op, View<W> x, Sets<1> sets, View<W> out) {
  specialise(work, op, x, sets, out);
  auto combine = [=](W a, W b) { return apply(op, a, b); };
  for (Index item : work) {
    auto chunk = sets(item);
    Pack<W> totals = repeated(identity<W>(op));
    sets.each(work, chunk, [&](auto at) {
      Pack<W> values = x.load(at[0], sets.step(0));
      totals = pack_of([&](int i) { return combine(totals[i], values[i]); });
    });
    sets.write(work, out, chunk, chunk.index, sets.fold(work, totals, combine));
  }
}
