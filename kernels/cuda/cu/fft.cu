// Fourier transforms where cuFFT is not installed, and what turns real transforms into complex ones.
#include "work.cuh"

// One step of Stockham's algorithm. A row of `x` holds `len / done` interleaved transforms of length `done`, and
// a row of `out` gets those that are `radix` times as long. `sign` is that of the exponent.
KERNEL(fft_step, complex, View<W> x, View<W> out, i64 len, i64 done, i64 radix, f64 sign) {
  i64 size = done * radix, count = len / size;
  for (i64 item : work) {
    i64 row = item, which = take(row, count), frequency = take(row, size);
    W sum = 0;
    for (i64 j = 0, turn = 0; j < radix; j++, turn = (turn + frequency) % size) {
      f64 half_turns = 2 * sign * turn / size;
      sum += c128(cospi(half_turns), sinpi(half_turns)) * x[row * len + (frequency % done * radix + j) * count + which];
    }
    out.set(item, sum);
  }
}

// Fills rows of `len` from the rows of `x`, which are `given` long. If that is less, they are the first half of
// a real signal's spectrum, and the rest mirrors them.
KERNEL(fft_prepare, complex, View<W> x, Walk<1> elements, i64 given, View<W> out, i64 len, f64 scale) {
  for (i64 item : work) {
    i64 row = item, at = take(row, len);
    W value = x[elements(row * given + (at < given ? at : len - at))[0]];
    out.set(item, {value.re * scale, value.im * (at < given ? scale : -scale)});
  }
}
