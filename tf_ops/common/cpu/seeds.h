// Dropout draws a seed for each row and each column, and hashes the two.

#ifndef TF_OPS_COMMON_CPU_SEEDS_H_
#define TF_OPS_COMMON_CPU_SEEDS_H_

#include <cstdint>

namespace tf_where::cpu {

// One step of SplitMix64, from a state that the counter moves on.
inline uint64_t Mix(uint64_t state, uint64_t counter) {
  uint64_t x = state + (counter + 1) * 0x9e3779b97f4a7c15U;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return x ^ x >> 31;
}

inline uint32_t Draw(uint64_t stream, int64_t position) {
  return static_cast<uint32_t>(Mix(stream, position) >> 32);
}

// What dropout multiplies a value by, if it keeps it.
inline double BoostFor(int64_t drop_below) {
  return 1 / (1 - static_cast<double>(drop_below) * 0x1p-32);
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_SEEDS_H_
