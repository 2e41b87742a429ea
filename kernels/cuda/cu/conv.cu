// Lays an image's windows out as the columns of a matrix, `[channels, taps, samples, outputs]`, and sums them back.
// A convolution is then a matrix product.
#include "work.cuh"

// One of three spatial dimensions.
struct Axis {
  i64 inputs, outputs, taps, stride, padding, dilation, step;
};

// A strided `[samples, channels, ..]`.
template <class W>
struct Image {
  View<W> data;
  i64 samples, sample_step, channel_step;
  Axis axes[3];
};

KERNEL(to_columns, floating, Image<W> image, Exact<W> columns) {
  for (i64 item : work) {
    i64 rest = item, starts[3];
    for (int dim = 2; dim >= 0; dim--) starts[dim] = take(rest, image.axes[dim].outputs) * image.axes[dim].stride;
    i64 offset = take(rest, image.samples) * image.sample_step;
    bool exists = true;
    for (int dim = 2; dim >= 0; dim--) {
      const Axis& axis = image.axes[dim];
      i64 at = starts[dim] - axis.padding + take(rest, axis.taps) * axis.dilation;
      exists &= u64(at) < u64(axis.inputs);
      offset += at * axis.step;
    }
    columns[item] = exists ? image.data[offset + rest * image.channel_step] : 0;
  }
}

// The window whose tap `tap` reads input `at`, or a negative number.
FN i64 reader(const Axis& axis, i64 at, i64 tap) {
  i64 window = at + axis.padding - tap * axis.dilation;
  return window >= 0 && take(window, axis.stride) == 0 && window < axis.outputs ? window : -1;
}

// Each pixel gathers the entries that were read from it.
KERNEL(from_columns, floating, Exact<W> columns, View<W> bias, Image<W> image) {
  const Axis &a = image.axes[0], &b = image.axes[1], &c = image.axes[2];
  for (i64 channel : work) {
    i64 x = take(channel, c.inputs), y = take(channel, b.inputs), z = take(channel, a.inputs);
    i64 sample = take(channel, image.samples), entry = channel * a.taps * b.taps * c.taps;
    W sum = bias ? bias[channel] : 0;
    for (i64 i = 0; i < a.taps; i++) {
      for (i64 j = 0; j < b.taps; j++) {
        for (i64 k = 0; k < c.taps; k++, entry++) {
          i64 slice = reader(a, z, i), row = reader(b, y, j), column = reader(c, x, k);
          if ((slice | row | column) < 0) continue;
          sum +=
              columns[(((entry * image.samples + sample) * a.outputs + slice) * b.outputs + row) * c.outputs + column];
        }
      }
    }
    image.data.set(sample * image.sample_step + channel * image.channel_step + z * a.step + y * b.step + x * c.step,
                   sum);
  }
}
