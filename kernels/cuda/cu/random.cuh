// Philox4x32-10 (Salmon et al., 2011), with the CPU's stream.
#pragma once
#include "types.cuh"

struct Stream {
  u64 key, counter;

  // The four words that lie `skipped` blocks on.
  FN Several<u32, 4> block(u64 skipped) const {
    u64 at = counter + skipped;
    Several<u32, 4> words = {{u32(at), u32(at >> 32), 0, 0}};
    u32 low = key, high = key >> 32;
    for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
      u64 a = 0xD2511F53ull * words[0], b = 0xCD9E8D57ull * words[2];
      words = {{u32(b >> 32) ^ words[1] ^ low, u32(b), u32(a >> 32) ^ words[3] ^ high, u32(a)}};
    }
    return words;
  }
};
