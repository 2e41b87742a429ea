// GGML's block formats, decoded by the CPU's table of their layouts. Products read the blocks where they lie.
#include "tile.cuh"

// Division by a power of two.
FN i64 over(i64 value, i64 power) { return value >> __popc(power - 1); }

FN f32 half_at(const u8* bytes) { return from_half(bytes[0] | bytes[1] << 8); }
FN f32 single_at(const u8* bytes) {
  return bits_as<f32>(bytes[0] | bytes[1] << 8 | bytes[2] << 16 | u32(bytes[3]) << 24);
}

// Bit fields: `run` neighbours fill the lowest bits of `run` bytes, the next ones the bits above, and so on.
struct Plane {
  i64 at, bits, run;

  FN int operator()(const u8* block, int i) const {
    int bit = over(i, run) * bits;
    u8 byte = block[at + bit / 8 * run + (i & (run - 1))];
    return bits == 8 ? i8(byte) : byte >> bit % 8 & ((1 << bits) - 1);
  }
};

// Integers whose high bits, if they have any, lie apart.
struct Integers {
  Plane low, high;
  i64 zero;

  FN int operator()(const u8* block, int i) const {
    return low(block, i) + (high.bits ? high(block, i) << low.bits : 0) - zero;
  }
};

// Four numbers fill the low bits of `own`. Four more have their top two bits above those, and the rest in `shared`.
FN int six_bits(const u8* own, const u8* shared, int shift, int group) {
  return group < 4 ? own[group] & 63 : (shared[group - 4] >> shift & 15) | own[group - 4] >> 6 << 4;
}

enum Scales : i64 { PLAIN_HALF, PLAIN_SINGLE, HALF, HALF_AND_OFFSET, SINGLE, SIGNED, NIBBLES, SIX_BITS };

// Whole blocks, indexed by value.
struct Blocks {
  Exact<u8> data;
  i64 len, bytes, group;
  Integers levels;
  Scales scales;
  i64 unit;
  Integers multiples;

  FN f32 operator[](i64 position) const {
    const u8* block = &data[over(position, len) * bytes];
    if (scales <= PLAIN_SINGLE) return scales == PLAIN_HALF ? half_at(block) : single_at(block);
    int i = position & (len - 1), g = over(i, group), level = levels(block, i);
    switch (scales) {
      case HALF: return half_at(block) * level;
      case HALF_AND_OFFSET: return half_at(block) * level + half_at(block + 2);
      case SINGLE: return single_at(block) * level;
      case SIGNED: return half_at(block + unit) * multiples(block, g) * level;
      case NIBBLES:
        return half_at(block + unit) * (block[g] & 15) * level - half_at(block + unit + 2) * (block[g] >> 4);
      default:
        return half_at(block) * six_bits(block + 4, block + 12, 0, g) * level -
               half_at(block + 2) * six_bits(block + 8, block + 12, 4, g);
    }
  }
};

KERNEL(dequantize, single, Blocks blocks, Exact<W> out) {
  for (i64 item : work) out[item] = blocks[item];
}

// In both products, element `k` of the weights for result `j` is at `j * line_step + k * step`. This one is for a
// few rows of `x`, and a team takes one result.
KERNEL(quantized_dot, floating, View<W> x, Blocks blocks, i64 line_step, i64 step, View<W> out, i64 rows, i64 columns,
       i64 depth) {
  for (i64 column : work) {
    i64 row = take(column, rows);
    W sum = 0;
    for (i64 k : work.share(depth)) sum += x[row * depth + k] * blocks[column * line_step + k * step];
    sum = work.sum(sum);
    if (work.lane() == 0) out.set(row * columns + column, sum);
  }
}

KERNEL(quantized_gemm, floating, View<W> x, Blocks blocks, i64 line_step, i64 step, View<W> out, i64 rows, i64 columns,
       i64 depth) {
  for (i64 item : work) {
    i64 left = take(item, div_ceil(columns, TILE)) * TILE, top = item * TILE;
    Tile<W> sums = {};
    add_product(sums, strip(x, top * depth, rows - top, depth, 1),
                strip(blocks, left * line_step, columns - left, line_step, step), depth);
    sums.finish([&](int i, int j, W sum) {
      i64 row = top + i, column = left + j;
      if (row < rows && column < columns) out.set(row * columns + column, sum);
    });
  }
}
