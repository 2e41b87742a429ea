// GGML's block formats, decoded by the CPU's table of their layouts. Products read the blocks where they lie.
#include "tile.cuh"

// Division by a power of two.
FN i64 over(i64 value, i64 power) { return value >> __popc(power - 1); }

FN f32 half_at(const u8* bytes) { return from_half(bytes[0] | bytes[1] << 8); }
FN f32 single_at(const u8* bytes) {
  return bits_as<f32>(bytes[0] | bytes[1] << 8 | bytes[2] << 16 | u32(bytes[3]) << 24);
}

// The values that a thread of `quantized_rows` decodes at a time. They lie within one group, which has one scale.
constexpr int STRETCH = 16;

// One byte for each value of a stretch.
using Bytes = Several<u32, STRETCH / 4>;

// `alignment` is that of the address, and is even.
FN Bytes bytes_at(const u8* from, i64 alignment) {
  if (alignment % 16 == 0) return bits_as<Bytes>(Aligned<16>(*(const Aligned<16>*)from));
  Bytes words;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const u16* halves = (const u16*)from + 2 * i;
    words[i] = alignment % 4 == 0 ? ((const u32*)from)[i] : __byte_perm(halves[0], halves[1], 0x5410);
  }
  return words;
}

// Bit fields: `run` neighbours fill the lowest bits of `run` bytes, the next ones the bits above, and so on.
struct Plane {
  i64 at, bits, run;

  FN int operator()(const u8* block, int i) const {
    int bit = over(i, run) * bits;
    u8 byte = block[at + bit / 8 * run + (i & (run - 1))];
    return bits == 8 ? i8(byte) : byte >> bit % 8 & ((1 << bits) - 1);
  }

  // The fields of the stretch from `first`, in a block of `bytes`. Signed bytes get 128 added, to make them unsigned.
  FN Bytes stretch(const u8* block, i64 bytes, int first) const {
    int bit = over(first, run) * bits;
    const u8* from = block + int(at + bit / 8 * run + (first & (run - 1)));
    Bytes words = run == 1 ? Bytes{} : bytes_at(from, bytes | at);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      // The product moves each of four bits to a byte of its own.
      if (run == 1) words[i] = (*(const u16*)from >> 4 * i & 15) * 0x00204081 & 0x01010101;
      else words[i] = bits == 8 ? words[i] ^ 0x80808080 : words[i] >> bit % 8 & ((1 << bits) - 1) * 0x01010101;
    }
    return words;
  }
};

// Integers whose high bits, if they have any, lie apart.
struct Integers {
  Plane low, high;
  i64 zero;

  FN int operator()(const u8* block, int i) const {
    return low(block, i) + (high.bits ? high(block, i) << low.bits : 0) - zero;
  }

  FN Several<f32, STRETCH> stretch(const u8* block, i64 bytes, int first) const {
    Bytes lows = low.stretch(block, bytes, first), highs = high.bits ? high.stretch(block, bytes, first) : Bytes{};
    Several<f32, STRETCH> values;
#pragma unroll
    for (int i = 0; i < STRETCH; i++) {
      // A GPU converts integers slowly. As the last byte of the float 2²³, one is added to that exactly.
      u32 raised = __byte_perm(lows[i / 4] | highs[i / 4] << low.bits, 0x4b000000, 0x7440 + i % 4);
      values[i] = bits_as<f32>(raised) - f32(0x800000 + zero + (low.bits == 8 ? 128 : 0));
    }
    return values;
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

  // A value is `scale * level + offset`.
  struct Group {
    f32 scale, offset;
  };

  FN Group group_of(const u8* block, int i) const {
    int g = over(i, group);
    switch (scales) {
      case HALF: return {half_at(block), 0};
      case HALF_AND_OFFSET: return {half_at(block), half_at(block + 2)};
      case SINGLE: return {single_at(block), 0};
      case SIGNED: return {half_at(block + unit) * multiples(block, g), 0};
      case NIBBLES: return {half_at(block + unit) * (block[g] & 15), -half_at(block + unit + 2) * (block[g] >> 4)};
      default:
        return {half_at(block) * six_bits(block + 4, block + 12, 0, g),
                -half_at(block + 2) * six_bits(block + 8, block + 12, 4, g)};
    }
  }

  FN bool has_offsets() const { return scales == HALF_AND_OFFSET || scales == NIBBLES || scales == SIX_BITS; }

  FN f32 operator[](i64 position) const {
    const u8* block = &data[over(position, len) * bytes];
    if (scales <= PLAIN_SINGLE) return scales == PLAIN_HALF ? half_at(block) : single_at(block);
    int i = position & (len - 1);
    Group own = group_of(block, i);
    return has_offsets() ? own.scale * levels(block, i) + own.offset : own.scale * levels(block, i);
  }

  // The dot product of `x`, whose values add up to `sum`, with the stretch that starts at `first` in `block`.
  template <class W>
  FN W dot(const u8* block, int first, const Several<W, STRETCH>& x, W sum) const {
    Several<f32, STRETCH> values;
    if (scales == PLAIN_SINGLE) {
      values = bits_as<Several<f32, STRETCH>>(Aligned<4 * STRETCH>(*(const Aligned<4 * STRETCH>*)block));
    } else if (scales == PLAIN_HALF) {
      auto halves = bits_as<Several<u16, STRETCH>>(Aligned<2 * STRETCH>(*(const Aligned<2 * STRETCH>*)block));
#pragma unroll
      for (int i = 0; i < STRETCH; i++) values[i] = from_half(halves[i]);
    } else {
      values = levels.stretch(block, bytes, first);
    }
    W total = 0;
#pragma unroll
    for (int i = 0; i < STRETCH; i++) total += values[i] * x[i];
    if (scales <= PLAIN_SINGLE) return total;
    Group own = group_of(block, first);
    return has_offsets() ? own.scale * total + own.offset * sum : own.scale * total;
  }
};

KERNEL(dequantize, single, Blocks blocks, Exact<W> out) {
  for (i64 item : work) out[item] = blocks[item];
}

// The rows of weights that share a warp's reads of `x`, which would otherwise be seven times those of the weights.
constexpr int ROWS = 4;

// `x @ wᵀ` for a few rows of `x`, at the speed of memory. The blocks are aligned to 16 bytes, and `depth` is a whole
// number of stretches.
KERNEL(quantized_rows, single, View<W> x, Blocks blocks, View<W> out, i64 rows, i64 columns, i64 depth) {
  specialise(work, x, blocks, out, rows, columns, depth);
  Index row_bytes = over(depth, blocks.len) * blocks.bytes;
  for (Index item : work) {
    Index row = take(item, rows), left = item * ROWS;
    W totals[ROWS] = {};
    for (Index stretch : work.share(depth / STRETCH)) {
      Index first = stretch * STRETCH;
      Several<W, STRETCH> factors;
      W sum = 0;
#pragma unroll
      for (int start = 0; start < STRETCH; start += PACK) {
        Pack<W> pack = x.load(row * Index(depth) + first + start);
#pragma unroll
        for (int i = 0; i < PACK; i++) sum += factors[start + i] = pack[i];
      }
      Index block = Index(over(first, blocks.len)) * Index(blocks.bytes);
#pragma unroll
      for (int k = 0; k < ROWS; k++) {
        const u8* from = &blocks.data[least<Index>(left + k, columns - 1) * row_bytes + block];
        totals[k] += blocks.dot(from, first & (blocks.len - 1), factors, sum);
      }
    }
#pragma unroll
    for (int k = 0; k < ROWS; k++) {
      W total = work.sum(totals[k]);
      if (work.lane() == 0 && left + k < columns) out.set(row * columns + left + k, total);
    }
  }
}

// In the other two products, element `k` of the weights for result `j` is at `j * line_step + k * step`. This one is
// for a few rows of `x`, and a team takes one result.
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
