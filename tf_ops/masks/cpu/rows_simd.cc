// The mask is read 64 entries at a time, as the bits of a word. A group that is
// all false is skipped, one that is all true is copied, a sparse one is walked
// bit by bit, and the rest go through vector compression.

#include <algorithm>
#include <cstring>

#include "tf_ops/common/cpu/blend.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/masks/cpu/rows.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/masks/cpu/rows_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "tf_ops/masks/cpu/shuffles-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kGroup = 64;
constexpr uint64_t kAllTrue = ~uint64_t{0};
// Without a byte shuffle, a vector loop is slower than walking the bits.
constexpr bool kCompressesFast = HWY_TARGET != HWY_SSE2;

// Up to this many true entries, walking a group's bits beats its vector loop.
template <int kRowBytes>
constexpr int64_t kSparseCount = kRowBytes == 8 ? 12 : 6;

HWY_INLINE uint64_t LoadGroup(const uint8_t* mask, int64_t available) {
  uint64_t bits = 0;
  const hn::CappedTag<uint8_t, kGroup> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto add_vector = [&](int64_t i) HWY_ATTR {
    const auto is_true = hn::Ne(hn::LoadU(d, mask + i), hn::Zero(d));
    bits |= hn::BitsFromMask(d, is_true) << i;
  };
  int64_t i = 0;
  if (HWY_LIKELY(available >= kGroup)) {
    for (; i < kGroup; i += lanes) add_vector(i);
    return bits;
  }
  for (; i + lanes <= available; i += lanes) add_vector(i);
  for (; i < available; ++i) bits |= (mask[i] != 0 ? uint64_t{1} : 0) << i;
  return bits;
}

HWY_INLINE int64_t Count(uint64_t bits) {
  return static_cast<int64_t>(hwy::PopCount(bits));
}

HWY_INLINE int64_t Lowest(uint64_t bits) {
  return static_cast<int64_t>(hwy::Num0BitsBelowLS1Bit_Nonzero64(bits));
}

// The lowest `most` of the set bits.
HWY_INLINE uint64_t KeepFirst(uint64_t bits, int64_t most) {
  if (HWY_LIKELY(most >= kGroup || Count(bits) <= most)) return bits;
  uint64_t rest = bits;
  for (int64_t i = 0; i < most; ++i) rest &= rest - 1;
  return bits ^ rest;
}

int64_t CountBytes(const uint8_t* mask, int64_t length) {
  int64_t count = 0;
  for (int64_t i = 0; i < length; i += kGroup) {
    count += Count(LoadGroup(mask + i, length - i));
  }
  return count;
}

void PackGroups(const uint8_t* mask, int64_t rows, int64_t length,
                uint64_t* words) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < length; i += kGroup) {
      *words++ = LoadGroup(mask + row * length + i, length - i);
    }
  }
}

// Copies a row of kBytes / 2 to kBytes as two pieces that may overlap, which
// needs no call and no branch. A kBytes of 0 takes any length.
template <int kBytes, bool kExact>
HWY_INLINE void CopyRow(const uint8_t* from, uint8_t* to, int64_t row) {
  if constexpr (kBytes == 0) {
    std::memcpy(to, from, row);
  } else if constexpr (kExact) {
    std::memcpy(to, from, kBytes);
  } else {
    std::memcpy(to, from, kBytes / 2);
    std::memcpy(to + row - kBytes / 2, from + row - kBytes / 2, kBytes / 2);
  }
}

// Inputs come in small pages, at each of which the hardware's prefetcher stops.
HWY_INLINE void PrefetchPast(const uint8_t* group, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) PrefetchAhead(group + at);
}

// Copies rows that lie far apart. It asks for each at once and copies it later,
// since a mispredicted branch between two loads would make them wait in turn.
template <int kBytes, bool kExact>
class DeferredCopies {
 public:
  explicit DeferredCopies(int64_t row) : row_(row) {}

  HWY_INLINE void Add(const uint8_t* from, uint8_t* to) {
    __builtin_prefetch(from);
    if (kBytes > 8) __builtin_prefetch(from + row_ - 1);
    Copy& slot = copies_[added_++ % kDepth];
    if (added_ > kDepth) CopyRow<kBytes, kExact>(slot.from, slot.to, row_);
    slot = {from, to};
  }

  HWY_INLINE void Finish() const {
    for (size_t i = 0; i < std::min(added_, kDepth); ++i) {
      CopyRow<kBytes, kExact>(copies_[i].from, copies_[i].to, row_);
    }
  }

 private:
  // About as many misses as a core keeps in flight.
  static constexpr size_t kDepth = 32;

  struct Copy {
    const uint8_t* from;
    uint8_t* to;
  };

  int64_t row_;
  size_t added_ = 0;
  Copy copies_[kDepth];
};

// Both touch up to a whole group of packed rows.
template <typename T>
HWY_INLINE void CompressGroup(uint64_t bits, const uint8_t* dense,
                              uint8_t* packed) {
  constexpr size_t kRows = Shuffles<T>::kRows;
  for (size_t i = 0; i < kGroup; i += kRows) {
    const uint64_t own = (bits >> i) & (kAllTrue >> (kGroup - kRows));
    Shuffles<T>::Pack(own, dense + i * sizeof(T), packed);
    packed += Count(own) * sizeof(T);
  }
}

// `fill` is a vector of one value or, with kFillsDiffer, a whole group.
template <typename T, bool kFillsDiffer = false>
HWY_INLINE void ExpandGroup(uint64_t bits, const uint8_t* packed,
                            const uint8_t* fill, uint8_t* dense) {
  constexpr size_t kRows = Shuffles<T>::kRows;
  for (size_t i = 0; i < kGroup; i += kRows) {
    const uint64_t own = (bits >> i) & (kAllTrue >> (kGroup - kRows));
    const size_t at = i * sizeof(T);
    Shuffles<T>::Spread(own, packed, kFillsDiffer ? fill + at : fill,
                        dense + at);
    packed += Count(own) * sizeof(T);
  }
}

template <int kBytes, bool kExact>
constexpr bool kHasVectorLoop = kCompressesFast && kExact && kBytes <= 8;

template <int kBytes, bool kExact>
int64_t Pack(const MaskRun& run, const uint8_t* dense, uint8_t* packed) {
  const int64_t row = kExact ? kBytes : run.row_bytes;
  const MaskRun r = run;  // A copy, which stores of bytes cannot change.
  DeferredCopies<kBytes, kExact> scattered(row);
  int64_t left = r.packed;
  for (int64_t i = 0; i < r.length && left > 0; i += kGroup) {
    uint64_t bits = KeepFirst(LoadGroup(r.mask + i, r.length - i), left);
    const int64_t count = Count(bits);
    const uint8_t* from = dense + i * row;
    uint8_t* to = packed + (r.packed - left) * row;
    const bool has_room = left >= kGroup && r.length - i >= kGroup;
    left -= count;
    if (count <= kSparseCount<kBytes>) {
      for (; bits != 0; bits &= bits - 1, to += row) {
        scattered.Add(from + Lowest(bits) * row, to);
      }
      continue;
    }
    if (kExact) {
      PrefetchPast(from, kGroup * row);
      PrefetchPast(to, kGroup * row);
    }
    if (bits == kAllTrue) {
      std::memcpy(to, from, kGroup * row);
      continue;
    }
    if constexpr (kHasVectorLoop<kBytes, kExact>) {
      if (has_room) {
        CompressGroup<Word<kBytes>>(bits, from, to);
        continue;
      }
    }
    for (; bits != 0; bits &= bits - 1, to += row) {
      CopyRow<kBytes, kExact>(from + Lowest(bits) * row, to, row);
    }
  }
  scattered.Finish();
  return r.packed - left;
}

template <int kWidth>
void Fill(const void* value, uint8_t* to, int64_t bytes) {
  static const BlendFn blend =
      ChooseBlend(kWidth, {true, true, true}, Stores::kCached);
  const uint8_t kTrue = 1;
  const auto* from = static_cast<const uint8_t*>(value);
  blend(&kTrue, from, from, to, bytes / kWidth, nullptr);
}

template <int kWidth, int kBytes, bool kExact>
void Unpack(const MaskRun& run, const uint8_t* packed, const void* fill,
            uint8_t* dense) {
  const int64_t row = kExact ? kBytes : run.row_bytes;
  const MaskRun r = run;
  uint8_t fills[kGroup];
  for (int i = 0; i < kGroup; i += kWidth) std::memcpy(fills + i, fill, kWidth);
  int64_t left = r.packed;
  for (int64_t i = 0; i < r.length; i += kGroup) {
    const int64_t entries = std::min(kGroup, r.length - i);
    uint64_t bits = KeepFirst(LoadGroup(r.mask + i, entries), left);
    const int64_t count = Count(bits);
    const uint8_t* from = packed + (r.packed - left) * row;
    uint8_t* to = dense + i * row;
    const bool has_room = left >= kGroup && entries == kGroup;
    left -= count;
    if (bits == kAllTrue) {
      std::memcpy(to, from, kGroup * row);
      continue;
    }
    if constexpr (kHasVectorLoop<kBytes, kExact>) {
      if (count > kSparseCount<kBytes> && has_room) {
        ExpandGroup<Word<kBytes>>(bits, from, fills, to);
        continue;
      }
    }
    if constexpr (kBytes != 0) {  // Short rows are cheaper to write twice.
      Fill<kWidth>(fill, to, entries * row);
    } else {
      uint64_t others = ~bits & (kAllTrue >> (kGroup - entries));
      for (; others != 0; others &= others - 1) {
        Fill<kWidth>(fill, to + Lowest(others) * row, row);
      }
    }
    for (; bits != 0; bits &= bits - 1, from += row) {
      CopyRow<kBytes, kExact>(from, to + Lowest(bits) * row, row);
    }
  }
}

template <int kBytes, bool kExact>
void Update(const MaskRun& run, const uint8_t* packed, bool repeats,
            const uint8_t* dense, uint8_t* out) {
  const int64_t row = kExact ? kBytes : run.row_bytes;
  const int64_t step = repeats ? 0 : row;
  const MaskRun r = run;
  int64_t left = r.packed;
  for (int64_t i = 0; i < r.length; i += kGroup) {
    const int64_t entries = std::min(kGroup, r.length - i);
    uint64_t bits = KeepFirst(LoadGroup(r.mask + i, entries), left);
    const int64_t count = Count(bits);
    const uint8_t* from = packed + (r.packed - left) * step;
    const uint8_t* old = dense + i * row;
    uint8_t* to = out + i * row;
    const bool has_room = left >= kGroup && entries == kGroup && !repeats;
    left -= count;
    if (kExact && (old != to || count > kSparseCount<kBytes>)) {
      PrefetchPast(old, kGroup * row);
      PrefetchPast(from, count * step);
      PrefetchPast(to, kGroup * row);
    }
    if (bits == kAllTrue && !repeats) {
      std::memcpy(to, from, kGroup * row);
      continue;
    }
    if constexpr (kHasVectorLoop<kBytes, kExact>) {
      if (has_room && (old != to || count > kSparseCount<kBytes>)) {
        ExpandGroup<Word<kBytes>, true>(bits, from, old, to);
        continue;
      }
    }
    if (old != to && kBytes != 0 && count <= kGroup / 2) {
      // Short rows are cheaper to write twice.
      std::memcpy(to, old, entries * row);
    } else if (old != to) {
      uint64_t others = ~bits & (kAllTrue >> (kGroup - entries));
      for (; others != 0; others &= others - 1) {
        const int64_t at = Lowest(others) * row;
        CopyRow<kBytes, kExact>(old + at, to + at, row);
      }
    }
    for (; bits != 0; bits &= bits - 1, from += step) {
      CopyRow<kBytes, kExact>(from, to + Lowest(bits) * row, row);
    }
  }
}

// Longer rows are copied by a call.
constexpr int kLongestShortRow = 128;

template <int kBytes = 1>
UpdateLoop UpdateLoopFrom(int64_t row_bytes) {
  if constexpr (kBytes > kLongestShortRow) {
    return Update<0, false>;
  } else {
    if (row_bytes > kBytes) return UpdateLoopFrom<2 * kBytes>(row_bytes);
    if constexpr (kBytes > 2) {
      if (row_bytes < kBytes) return Update<kBytes, false>;
    }
    return Update<kBytes, true>;
  }
}

UpdateLoop FindUpdateLoop(int64_t row_bytes) {
  return UpdateLoopFrom(row_bytes);
}

// Finds the smallest class of row, from kBytes up, that holds `row_bytes`.
template <int kWidth, int kBytes>
RowLoops LoopsFrom(int64_t row_bytes) {
  if constexpr (kBytes > kLongestShortRow) {
    return {Pack<0, false>, Unpack<kWidth, 0, false>, Fill<kWidth>};
  } else {
    if (row_bytes > kBytes) return LoopsFrom<kWidth, 2 * kBytes>(row_bytes);
    if constexpr (kBytes > 2 * kWidth) {
      if (row_bytes < kBytes || kBytes > 16) {
        return {Pack<kBytes, false>, Unpack<kWidth, kBytes, false>,
                Fill<kWidth>};
      }
    }
    return {Pack<kBytes, true>, Unpack<kWidth, kBytes, true>, Fill<kWidth>};
  }
}

RowLoops FindRowLoops(int width, int64_t row_bytes) {
  return WithWidth(width,
                   [=](auto w) { return LoopsFrom<w(), w()>(row_bytes); });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

RowLoops ChooseRowLoops(int width, int64_t row_bytes) {
  return TF_WHERE_CHOOSE_SIMD(FindRowLoops)(width, row_bytes);
}

UpdateLoop ChooseUpdateLoop(int64_t row_bytes) {
  return TF_WHERE_CHOOSE_SIMD(FindUpdateLoop)(row_bytes);
}

void PackBits(const uint8_t* mask, int64_t rows, int64_t length,
              uint64_t* words) {
  TF_WHERE_CHOOSE_SIMD(PackGroups)(mask, rows, length, words);
}

int64_t CountTrue(const uint8_t* mask, int64_t length) {
  static const auto count = TF_WHERE_CHOOSE_SIMD(CountBytes);
  return count(mask, length);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
