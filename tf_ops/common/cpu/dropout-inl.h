// Dropout on vectors. See seeds.h.

// Highway includes this again for each target.
#if defined(TF_OPS_COMMON_CPU_DROPOUT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_COMMON_CPU_DROPOUT_INL_H_
#undef TF_OPS_COMMON_CPU_DROPOUT_INL_H_
#else
#define TF_OPS_COMMON_CPU_DROPOUT_INL_H_
#endif

#include <cstdint>

#include "tf_ops/common/cpu/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

// Zeroes the lanes whose hash of `own` and `shared` is below `drop_below`.
//
// The seeds are already random, so a short hash makes pairs independent. It
// works on 32 bits whatever the vector, so every target draws the same.
template <typename D>
HWY_INLINE hn::Vec<D> Dropped(D d, hn::Vec<D> values, const uint32_t* own,
                              uint32_t shared, uint32_t drop_below) {
  const hn::Rebind<uint32_t, D> words;
  const hn::RebindToSigned<decltype(words)> integers;
  auto hash = hn::Xor(hn::LoadU(words, own), hn::Set(words, shared));
  hash = hn::Mul(hash, hn::Set(words, 0x7feb352dU));
  hash = hn::Mul(hn::Xor(hash, hn::ShiftRight<15>(hash)),
                 hn::Set(words, 0x846ca68bU));
  const auto is_dropped =
      hn::Lt(hn::BitCast(integers, hash),
             hn::Set(integers, static_cast<int32_t>(drop_below ^ 0x80000000U)));
  const auto bits = hn::VecFromMask(integers, is_dropped);
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    return hn::AndNot(hn::BitCast(d, bits), values);
  } else {
    return hn::AndNot(
        hn::BitCast(d, hn::PromoteTo(hn::RebindToSigned<D>(), bits)), values);
  }
}

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_COMMON_CPU_DROPOUT_INL_H_
