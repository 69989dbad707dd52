#include <cstdint>

#include "tf_ops/unique/cpu/hash.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/unique/cpu/hash_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// The compiler vectorizes this for the targets on which that pays.
void HashEachWord(Hasher hasher, uint64_t* words, int64_t count) {
  for (int64_t i = 0; i < count; ++i) words[i] = hasher.OfWord(words[i]);
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

void Hasher::OfEachWord(uint64_t* words, int64_t count) const {
  TF_WHERE_CHOOSE_SIMD(HashEachWord)(*this, words, count);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
