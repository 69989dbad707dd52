#include <algorithm>
#include <cstring>

#include "tf_ops/common/cpu/blend.h"
#include "tf_ops/common/integers.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/common/cpu/blend_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Values move as unsigned integers, so that no bit of a float can change.
template <int kWidth>
using Tag = hn::ScalableTag<Word<kWidth>>;

// An input that is an array, or one value at every index.
template <int kWidth, bool kConstant>
class Input {
 public:
  explicit HWY_INLINE Input(const uint8_t* data) : data_(data) {}

  HWY_INLINE const uint8_t* At(int64_t i) const {
    return kConstant ? data_ : data_ + i * kWidth;
  }

  // The vector of a constant input. A loop asks once, before it starts.
  HWY_INLINE hn::Vec<Tag<kWidth>> Splat() const {
    const Tag<kWidth> d;
    if constexpr (!kConstant) {
      return hn::Zero(d);
    } else if constexpr (kWidth == 16) {
      alignas(16) uint64_t words[2];
      std::memcpy(words, data_, kWidth);
      return hn::LoadDup128(d, words);
    } else {
      Word<kWidth> word;
      std::memcpy(&word, data_, kWidth);
      return hn::Set(d, word);
    }
  }

  HWY_INLINE hn::Vec<Tag<kWidth>> Load(int64_t i,
                                       hn::Vec<Tag<kWidth>> splat) const {
    if constexpr (kConstant) return splat;
    const hn::ScalableTag<uint8_t> bytes;
    return hn::BitCast(Tag<kWidth>(), hn::LoadU(bytes, At(i)));
  }

 private:
  const uint8_t* data_;
};

// The lanes of one vector of values whose condition is false.
template <int kWidth>
HWY_INLINE hn::Mask<Tag<kWidth>> LoadIsFalse(const uint8_t* condition) {
  const Tag<kWidth> d;
  const hn::Rebind<uint8_t, Tag<kWidth>> bytes;
  if constexpr (kWidth == 1) {
    return hn::Eq(hn::LoadU(d, condition), hn::Zero(d));
  } else if constexpr (kWidth == 16) {
    const hn::Half<decltype(bytes)> half;
    const auto once = hn::ResizeBitCast(bytes, hn::LoadU(half, condition));
    const auto twice = hn::InterleaveLower(bytes, once, once);
    return hn::Eq(hn::PromoteTo(d, twice), hn::Zero(d));
  } else {
    return hn::Eq(hn::PromoteTo(d, hn::LoadU(bytes, condition)), hn::Zero(d));
  }
}

// A source gives one value by its address, and a vector of them.
template <int kWidth, bool kConstant>
struct CopySource {
  HWY_INLINE const uint8_t* At(int64_t i) const { return input.At(i); }
  HWY_INLINE hn::Vec<Tag<kWidth>> Load(int64_t i) const {
    return input.Load(i, splat);
  }
  HWY_INLINE void Prefetch(int64_t i) const {
    if (upcoming != nullptr)
      PrefetchAhead<Cache::kSecond>(upcoming, i * kWidth);
  }

  Input<kWidth, kConstant> input;
  const uint8_t* upcoming = nullptr;
  hn::Vec<Tag<kWidth>> splat = input.Splat();
};

template <int kWidth, bool kConstantX, bool kConstantY>
struct BlendSource {
  HWY_INLINE const uint8_t* At(int64_t i) const {
    const uint8_t* choices[] = {y.At(i), x.At(i)};  // Indexed, not branched on.
    return choices[condition[i] != 0 ? 1 : 0];
  }
  HWY_INLINE hn::Vec<Tag<kWidth>> Load(int64_t i) const {
    return hn::IfThenElse(LoadIsFalse<kWidth>(condition + i), y.Load(i),
                          x.Load(i));
  }
  HWY_INLINE void Prefetch(int64_t i) const {
    PrefetchAhead(condition + i, kPrefetchBytes / kWidth);
    if (!kConstantX) PrefetchAhead(x.At(i));
    if (!kConstantY) PrefetchAhead(y.At(i));
  }

  const uint8_t* condition;
  CopySource<kWidth, kConstantX> x;
  CopySource<kWidth, kConstantY> y;
};

template <int kWidth, typename Source>
HWY_INLINE void WriteCached(const Source& source, uint8_t* out, int64_t begin,
                            int64_t end) {
  const hn::ScalableTag<uint8_t> bytes;
  const int64_t lanes = static_cast<int64_t>(hn::Lanes(bytes)) / kWidth;
  if (end - begin < lanes) {
    for (int64_t i = begin; i < end; ++i) {
      std::memmove(out + i * kWidth, source.At(i), kWidth);
    }
    return;
  }
  // The last vector overlaps the one before. That holds in place too, because
  // selecting twice gives what selecting once does.
  const int64_t last = end - lanes;
  HWY_UNROLL(2)
  for (int64_t i = begin; i < last; i += lanes) {
    hn::StoreU(hn::BitCast(bytes, source.Load(i)), bytes, out + i * kWidth);
  }
  hn::StoreU(hn::BitCast(bytes, source.Load(last)), bytes, out + last * kWidth);
}

template <int kWidth, Stores kStores, typename Source>
HWY_INLINE void Write(const Source& source, uint8_t* out, int64_t size) {
  const hn::ScalableTag<uint8_t> bytes;
  const int64_t lanes = static_cast<int64_t>(hn::Lanes(bytes)) / kWidth;
  constexpr int64_t kPerLine = kCacheLine / kWidth;
  int64_t done = 0;
  const auto address = reinterpret_cast<uintptr_t>(out);
  if (kStores == Stores::kCached) {
    // The last line is left to the overlapping vector.
    for (; done + 2 * kPerLine <= size; done += kPerLine) {
      source.Prefetch(done);
      PrefetchAhead(out + done * kWidth);
      for (int64_t i = done; i < done + kPerLine; i += lanes) {
        hn::StoreU(hn::BitCast(bytes, source.Load(i)), bytes, out + i * kWidth);
      }
    }
  } else if (address % kWidth == 0) {
    done = std::min(size, static_cast<int64_t>(-address % kCacheLine) / kWidth);
    WriteCached<kWidth>(source, out, 0, done);
    for (; done + kPerLine <= size; done += kPerLine) {
      source.Prefetch(done);
      for (int64_t i = done; i < done + kPerLine; i += lanes) {
        hn::Stream(hn::BitCast(bytes, source.Load(i)), bytes, out + i * kWidth);
      }
    }
  }
  WriteCached<kWidth>(source, out, done, size);
}

template <int kWidth, Stores kStores, bool kConstant>
HWY_INLINE void Copy(const uint8_t* from, uint8_t* out, int64_t size,
                     const uint8_t* upcoming) {
  if (from == out) return;
  const CopySource<kWidth, kConstant> source{Input<kWidth, kConstant>(from),
                                             upcoming};
  Write<kWidth, kStores>(source, out, size);
}

template <int kWidth, Stores kStores, bool kConstantX, bool kConstantY>
void BlendRow(const uint8_t* condition, const uint8_t* x, const uint8_t* y,
              uint8_t* out, int64_t size, const uint8_t* upcoming) {
  if constexpr (kConstantX == kConstantY) {
    Copy<kWidth, kStores, kConstantX>(*condition != 0 ? x : y, out, size,
                                      upcoming);
  } else if (*condition != 0) {
    Copy<kWidth, kStores, kConstantX>(x, out, size, upcoming);
  } else {
    Copy<kWidth, kStores, kConstantY>(y, out, size, upcoming);
  }
}

template <int kWidth, Stores kStores, bool kConstantX, bool kConstantY>
void BlendElements(const uint8_t* condition, const uint8_t* x, const uint8_t* y,
                   uint8_t* out, int64_t size, const uint8_t* /*upcoming*/) {
  const BlendSource<kWidth, kConstantX, kConstantY> source{
      condition,
      {Input<kWidth, kConstantX>(x)},
      {Input<kWidth, kConstantY>(y)}};
  Write<kWidth, kStores>(source, out, size);
}

template <int kWidth, Stores kStores>
BlendFn FindBlendOf(Constants constants) {
  static constexpr BlendFn kBlends[2][2][2] = {
      {{BlendElements<kWidth, kStores, false, false>,
        BlendElements<kWidth, kStores, false, true>},
       {BlendElements<kWidth, kStores, true, false>,
        BlendElements<kWidth, kStores, true, true>}},
      {{BlendRow<kWidth, kStores, false, false>,
        BlendRow<kWidth, kStores, false, true>},
       {BlendRow<kWidth, kStores, true, false>,
        BlendRow<kWidth, kStores, true, true>}}};
  return kBlends[constants.condition][constants.x][constants.y];
}

BlendFn FindBlend(int width, Constants constants, Stores stores) {
  return WithWidth(width, [=](auto w) {
    return stores == Stores::kStreamed
               ? FindBlendOf<w(), Stores::kStreamed>(constants)
               : FindBlendOf<w(), Stores::kCached>(constants);
  });
}

template <int kWidth, bool kConstantCondition, bool kConstantX, bool kConstantY>
void BlendEachRow(const BlendRows& blend) {
  const hn::ScalableTag<uint8_t> bytes;
  const int64_t lanes = static_cast<int64_t>(hn::Lanes(bytes)) / kWidth;
  const BlendRows own = blend;  // No store can change a local copy.
  const int64_t last = own.size - lanes;
  for (int64_t row = 0; row < own.rows; ++row) {
    const uint8_t* condition = own.inputs[0] + row * own.strides[0];
    const uint8_t* choices[] = {own.inputs[2] + row * own.strides[2],
                                own.inputs[1] + row * own.strides[1]};
    constexpr bool kCopies = kConstantCondition && kConstantX == kConstantY;
    const CopySource<kWidth, kConstantX> x{Input<kWidth, kConstantX>(
        choices[!kCopies || *condition != 0 ? 1 : 0])};
    const CopySource<kWidth, kConstantY> y{
        Input<kWidth, kConstantY>(choices[0])};
    uint8_t* out = own.out + row * own.size * kWidth;
    const Tag<kWidth> d;
    const auto is_false = hn::Eq(hn::Set(d, *condition), hn::Zero(d));
    const auto write = [&](int64_t i) HWY_ATTR {
      const auto takes_y =
          kConstantCondition ? is_false : LoadIsFalse<kWidth>(condition + i);
      const auto values =
          kCopies ? x.Load(i) : hn::IfThenElse(takes_y, y.Load(i), x.Load(i));
      hn::StoreU(hn::BitCast(bytes, values), bytes, out + i * kWidth);
    };
    // The stores between the first and the last cross no cache line.
    write(0);
    const auto skew =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(out) / kWidth % lanes);
    HWY_UNROLL(2)
    for (int64_t i = lanes - skew; i < last; i += lanes) write(i);
    write(last);
  }
}

BlendRowsFn FindBlendRows(int width, Constants constants) {
  return WithWidth(width, [=](auto w) {
    static constexpr BlendRowsFn kBlends[2][2][2] = {
        {{BlendEachRow<w(), false, false, false>,
          BlendEachRow<w(), false, false, true>},
         {BlendEachRow<w(), false, true, false>,
          BlendEachRow<w(), false, true, true>}},
        {{BlendEachRow<w(), true, false, false>,
          BlendEachRow<w(), true, false, true>},
         {BlendEachRow<w(), true, true, false>,
          BlendEachRow<w(), true, true, true>}}};
    return kBlends[constants.condition][constants.x][constants.y];
  });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

BlendFn ChooseBlend(int width, Constants constants, Stores stores) {
  return TF_WHERE_CHOOSE_SIMD(FindBlend)(width, constants, stores);
}

BlendRowsFn ChooseBlendRows(int width, Constants constants) {
  return TF_WHERE_CHOOSE_SIMD(FindBlendRows)(width, constants);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
