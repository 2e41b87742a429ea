// What a kernel is compiled for. `variant.rs` chooses, and defines these macros.
//
// The general variant of a kernel takes any dtypes, ranks and sizes, and so spends most of its instructions on finding
// its elements. A large launch gets a specialised variant of the same source. There the words of the parameters that
// select a branch are constants, indices have 32 bits if they fit, and neighbouring elements move together.
#pragma once

#ifdef FIXED_WORDS
constexpr bool IS_SPECIALISED = true;
// With the dtype known, all but one branch of such a function is dropped.
#define FOR_ANY_DTYPE __device__ __forceinline__
#else
constexpr bool IS_SPECIALISED = false;
// Keeping such a function out of line keeps kernels small and quick to compile.
#define FOR_ANY_DTYPE __device__ __noinline__
// Calls `FIX(parameter, word, value)` for each 8-byte word that is known.
#define FIXED_WORDS(FIX)
// How many neighbouring elements a thread moves with one instruction.
#define PACK 1
#define INDEX_TYPE long long
#endif

// A position or an offset, in elements.
using Index = INDEX_TYPE;

// Overwrites the known words with their values, for the compiler to fold. A kernel that can be specialised begins by
// passing all its parameters to this, in order.
template <class... P>
__device__ __forceinline__ void specialise(P&... parameters) {
  [[maybe_unused]] long long* words[] = {(long long*)&parameters...};
#define FIX(parameter, word, value) words[parameter][word] = value;
  FIXED_WORDS(FIX)
#undef FIX
}
