// Scaled dot-product attention, a tile of scores at a time, so that they are never all stored. A block makes
// one tile of a result, and no two blocks add to the same element.
#include "attention.cuh"

template <class W>
struct Problem {
  Heads<W> q, k, v, mask;  // The mask is stored as `W`.
  f64 scale;
  i64 causal;
  Dropout dropout;

  // Multiplies a tile of weights, or of their gradients, by the dropout mask.
  FN void drop(i64 head, i64 query, i64 key, Tile<W>& tile) const {
    if (!dropout.is_on) return;
    tile.each([&](int i, int j, W& value) {
      value *= W(dropout_factor(dropout, (head * q.rows + query + tile.row(i)) * k.rows + key + tile.column(j)));
    });
  }

  // One past the last key that the tile of queries from `query` may see.
  FN i64 keys_seen(i64 query) const { return causal ? least(k.rows, query + TILE) : k.rows; }

  // Scores that are hidden, or do not exist, are minus infinity.
  FN Tile<W> scores(i64 head, i64 query, i64 key) const {
    Tile<W> tile = {};
    add_product(tile, q.by_rows(head, query), k.by_rows(head, key), q.columns);
    const W* added = mask.data ? (W*)mask.data.data + mask.at(head, 0, 0) : nullptr;
    tile.each([&](int i, int j, W& score) {
      i64 row = query + tile.row(i), column = key + tile.column(j);
      if (row >= q.rows || column >= k.rows || (causal && column > row)) return void(score = -INF);
      score = score * W(scale) + (added ? added[row * mask.row_step + column * mask.column_step] : 0);
    });
    return tile;
  }
};

// Hands the whole tile, or its transpose, to all threads as the left factor of a product.
template <class W>
FN auto publish(Tile<W>& tile, bool transposed) {
  __shared__ W square[TILE * (TILE + 1)];
  tile.each([&](int i, int j, W value) { square[tile.row(i) * (TILE + 1) + tile.column(j)] = value; });
  __syncthreads();
  return strip(&square[0], 0, TILE, transposed ? 1 : TILE + 1, transposed ? TILE + 1 : 1);
}

// `statistics` gets each query's largest score and the inverse of its softmax's denominator.
KERNEL(attention, floating, Problem<W> problem, Heads<W> out, Exact<W> statistics) {
  for (i64 head : work) {
    i64 left = take(head, div_ceil(out.columns, TILE)) * TILE, top = take(head, div_ceil(out.rows, TILE)) * TILE;
    Tile<W> total = {};
    W peaks[EACH] = {LOWEST<W>, LOWEST<W>, LOWEST<W>, LOWEST<W>}, sums[EACH] = {};
    for (i64 key = 0; key < problem.keys_seen(top); key += TILE) {
      Tile<W> weights = problem.scores(head, top, key);
#pragma unroll
      for (int i = 0; i < EACH; i++) {
        W peak = peaks[i], sum = 0;
        for (W score : weights.values[i]) peak = greatest(peak, score);
        peak = total.across(peak, [](W a, W b) { return greatest(a, b); });
        for (W& score : weights.values[i]) sum += score = exp(score - peak);
        W rescale = exp(peaks[i] - peak);
        for (W& value : total.values[i]) value *= rescale;
        peaks[i] = peak, sums[i] = sums[i] * rescale + total.across(sum, [](W a, W b) { return a + b; });
      }
      problem.drop(head, top, key, weights);
      add_product(total, publish(weights, false), problem.v.by_columns(head, key, left),
                  least<i64>(TILE, problem.k.rows - key));
    }
    total.each([&](int i, int j, W& value) {
      W inverse = sums[i] == 0 ? 0 : 1 / sums[i];
      value *= inverse;
      i64 row = top + total.row(i), at = 2 * (head * out.rows + row);
      if (left + total.column(j) == 0 && row < out.rows) statistics[at] = peaks[i], statistics[at + 1] = inverse;
    });
    out.write(head, top, left, total);
  }
}

// The dot product of each query's output and its gradient: the weighted mean of its weights' gradients.
KERNEL(attention_means, floating, Heads<W> out, Heads<W> grad, Exact<W> means) {
  for (i64 item : work) {
    i64 head = item, row = take(head, out.rows), a = out.at(head, row, 0), b = grad.at(head, row, 0);
    W sum = 0;
    for (i64 i : work.share(out.columns))
      sum += out.data[a + i * out.column_step] * grad.data[b + i * grad.column_step];
    sum = work.sum(sum);
    if (work.lane() == 0) means[item] = sum;
  }
}

enum Input : i64 { QUERIES, KEYS, VALUES };

// The gradient of one input, from weights that are computed again. `factor` is what the weights, or the scores'
// gradients, are multiplied by: the keys, the queries or the output's gradient.
KERNEL(attention_backward, floating, Problem<W> problem, Heads<W> grad, Exact<W> statistics, Exact<W> means,
       Input input, Heads<W> factor, Heads<W> out) {
  for (i64 head : work) {
    i64 left = take(head, div_ceil(out.columns, TILE)) * TILE, top = take(head, div_ceil(out.rows, TILE)) * TILE;
    Range others(input != QUERIES && problem.causal ? top : 0, input == QUERIES ? problem.keys_seen(top) : grad.rows,
                 TILE);
    Tile<W> total = {};
    for (i64 other : others) {
      i64 query = input == QUERIES ? top : other, key = input == QUERIES ? other : top;
      Tile<W> tile = problem.scores(head, query, key), slopes = {};
      if (input != VALUES) add_product(slopes, grad.by_rows(head, query), problem.v.by_rows(head, key), grad.columns);
      else slopes.each([](int, int, W& value) { value = 1; });
      problem.drop(head, query, key, slopes);
      tile.each([&](int i, int j, W& value) {
        i64 at = head * grad.rows + least(query + tile.row(i), grad.rows - 1);
        value = exp(value - statistics[2 * at]) * statistics[2 * at + 1];
        value *= input == VALUES ? slopes.values[i][j] : (slopes.values[i][j] - means[at]) * W(problem.scale);
      });
      add_product(total, publish(tile, input != QUERIES), factor.by_columns(head, other, left),
                  least<i64>(TILE, factor.rows - other));
    }
    out.write(head, top, left, total);
  }
}
