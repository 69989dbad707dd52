// The loops that turn a row of floats into integers.

#ifndef TF_OPS_ROWS_CPU_ROUNDING_H_
#define TF_OPS_ROWS_CPU_ROUNDING_H_

#include <cstdint>

namespace tf_where::cpu {

// The greatest magnitude of the integers.
inline constexpr float kLevels = 127;
// They work on a multiple of this many values: a vector of any target.
inline constexpr int64_t kRoundingStep = 16;

struct RoundingLoops {
  // The greatest magnitude, or NaN if there is one.
  float (*greatest)(const float* values, int64_t size);
  // Rounds `values * scale`, clips that, and writes it `per_word` to a word: as
  // floats, or as integers of 16 or 8 bits. Returns the sum.
  int32_t (*round)(const float* values, int64_t size, float scale, void* words);
};

RoundingLoops ChooseRoundingLoops(int64_t per_word);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_ROUNDING_H_
