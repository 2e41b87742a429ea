// Prepares the operands of cuDNN's attention, and translates its statistics to and from ours.
#include "attention.cuh"

// A key that a mask puts this far below another has no weight, whatever their scores.
constexpr f32 HIDDEN = -1e5f;

// Moves each row of a mask so that its largest visible value is zero, which leaves the softmax as it is. cuDNN then
// meets no row that hides all keys, and no huge finite value, which its fused multiply-adds would turn into NaN.
// `peaks` gets those values. A row that hid all keys becomes zeros, and its result is cleared afterwards.
KERNEL(attention_mask, single, Heads<W> mask, i64 causal, Heads<W> out, Exact<W> peaks) {
  specialise(work, mask, causal, out, peaks);
  for (Index item : work) {
    Index head = item, row = take(head, mask.rows), from = mask.at(head, row, 0), to = out.at(head, row, 0);
    Index seen = causal ? least<Index>(row + 1, mask.columns) : mask.columns;
    auto read = [&](Index key) { return mask.data[from + key * Index(mask.column_step)]; };
    W peak = -INF;
    for (Index key : work.share(seen)) peak = fmax(peak, read(key));
    peak = work.reduce(peak, [](W a, W b) { return fmax(a, b); });
    for (Index key : work.share(mask.columns)) {
      W value = key >= seen || peak == -INF ? 0 : read(key) - peak;
      out.data.set(to + key, value < HIDDEN ? -INF : value);
    }
    if (work.lane() == 0) peaks[item] = peak;
  }
}

// Ones and zeros for the rows of weights from `first_row` on. The rows of `out` are `pitch` apart, a multiple of eight.
KERNEL(attention_dropout, single, Dropout dropout, i64 first_row, i64 keys, View<W> out, i64 pitch) {
  specialise(work, dropout, first_row, keys, out, pitch);
  for (Index item : work) {
    Index row = item * PACK, column = take(row, pitch);
    i64 first = (first_row + row) * keys + column;
    Several<u32, 4> words;
    out.store(item * PACK, pack_of([&](int i) {
      if (i == 0 || (first + i) % 4 == 0) words = dropout.stream.block((first + i) / 4);
      return W(dropout.keeps(words, first + i));
    }));
  }
}

// The peak of a query's row of the mask, if there is a mask.
FN f32 peak_of(const Heads<f32>& peaks, i64 head, i64 row) {
  return peaks.data ? peaks.data[peaks.at(head, row, 0)] : 0;
}

// Our statistics from cuDNN's, which are the logarithms of the softmax's denominators under the moved mask.
KERNEL(attention_from_log_sums, single, Exact<W> log_sums, Heads<W> peaks, Exact<W> statistics, Heads<W> out) {
  specialise(work, log_sums, peaks, statistics, out);
  for (Index item : work) {
    Index head = item, row = take(head, out.rows);
    W peak = peak_of(peaks, head, row), largest = peak + log_sums[item];
    bool is_blind = peak == -INF;
    statistics[2 * item] = is_blind ? LOWEST<W> : largest;
    // This makes up for the rounding of `largest`.
    statistics[2 * item + 1] = is_blind ? 0 : exp(largest - peak - log_sums[item]);
    for (Index column = 0; is_blind && column < out.columns; column++) out.data.set(out.at(head, row, column), 0);
  }
}

// The reverse. A query that sees no key gets a denominator so large that all its weights are zero.
KERNEL(attention_to_log_sums, single, Exact<W> statistics, Heads<W> peaks, i64 queries, Exact<W> log_sums) {
  specialise(work, statistics, peaks, queries, log_sums);
  for (Index item : work) {
    Index head = item, row = take(head, queries);
    W inverse = statistics[2 * item + 1];
    log_sums[item] = inverse == 0 ? 1e30f : statistics[2 * item] - peak_of(peaks, head, row) - log(inverse);
  }
}
