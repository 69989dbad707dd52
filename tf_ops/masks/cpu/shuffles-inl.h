// Packs and spreads one vector of rows, by the bits of their mask.
//
// Where no instruction does that, a table has the shuffle for each value of the
// bits. Highway's own fallbacks copy their tables to the stack in every call,
// which makes them up to eight times slower.

// Highway includes this again for each target.
#if defined(TF_OPS_MASKS_CPU_SHUFFLES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_MASKS_CPU_SHUFFLES_INL_H_
#undef TF_OPS_MASKS_CPU_SHUFFLES_INL_H_
#else
#define TF_OPS_MASKS_CPU_SHUFFLES_INL_H_
#endif

#include <array>
#include <cstdint>
#include <type_traits>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Both functions read and write kRows whole rows, whatever the bits are.
template <typename T>
class TableShuffles {
  using RowTag = hn::CappedTag<T, 8>;
  using ByteTag = hn::Repartition<uint8_t, RowTag>;

 public:
  static constexpr size_t kRows = hn::MaxLanes(RowTag());

  static HWY_INLINE void Pack(uint64_t bits, const uint8_t* dense,
                              uint8_t* packed) {
    static constexpr Table kTable = MakeTable(/*packs=*/true);
    Store(Shuffled(dense, hn::LoadU(Tag(), kTable[bits].data())), packed);
  }

  static HWY_INLINE void Spread(uint64_t bits, const uint8_t* packed,
                                const uint8_t* fills, uint8_t* dense) {
    static constexpr Table kTable = MakeTable(/*packs=*/false);
    const auto sources = hn::LoadU(Tag(), kTable[bits].data());
    Store(
        hn::IfNegativeThenElse(sources, Load(fills), Shuffled(packed, sources)),
        dense);
  }

 private:
  // Bytes cannot be shuffled across the halves of a wider vector.
  static constexpr bool kMovesBytes = kRows * sizeof(T) <= 16;
  using Unit = std::conditional_t<kMovesBytes, int8_t, int32_t>;
  using Tag = hn::Repartition<Unit, RowTag>;
  using Vector = hn::Vec<Tag>;
  static constexpr size_t kUnitsInRow = sizeof(T) / sizeof(Unit);
  static constexpr size_t kUnits = kRows * kUnitsInRow;
  // For each value of the bits, the source of each unit, or -1 for none.
  using Table = std::array<std::array<Unit, kUnits>, size_t{1} << kRows>;

  static constexpr Table MakeTable(bool packs) {
    Table table = {};
    for (size_t bits = 0; bits < table.size(); ++bits) {
      for (Unit& source : table[bits]) source = -1;
      size_t packed = 0;
      for (size_t dense = 0; dense < kUnits; ++dense) {
        if ((bits >> (dense / kUnitsInRow) & 1) == 0) continue;
        table[bits][packs ? packed : dense] =
            static_cast<Unit>(packs ? dense : packed);
        ++packed;
      }
    }
    return table;
  }

  static HWY_INLINE Vector Load(const uint8_t* from) {
    return hn::BitCast(Tag(), hn::LoadU(ByteTag(), from));
  }

  static HWY_INLINE void Store(Vector units, uint8_t* to) {
    hn::StoreU(hn::BitCast(ByteTag(), units), ByteTag(), to);
  }

  static HWY_INLINE Vector Shuffled(const uint8_t* from, Vector sources) {
    if constexpr (kMovesBytes) {
      return hn::TableLookupBytesOr0(Load(from), sources);
    } else {
      const Vector lanes = hn::And(sources, hn::Set(Tag(), kUnits - 1));
      return hn::TableLookupLanes(Load(from), hn::IndicesFromVec(Tag(), lanes));
    }
  }
};

// The same, by the instructions that AVX-512 has for rows of 4 and 8 bytes.
template <typename T>
class NativeShuffles {
  using Tag = hn::ScalableTag<T>;
  using ByteTag = hn::Repartition<uint8_t, Tag>;

 public:
  static constexpr size_t kRows = hn::MaxLanes(Tag());

  static HWY_INLINE void Pack(uint64_t bits, const uint8_t* dense,
                              uint8_t* packed) {
    Store(hn::Compress(Load(dense), MaskOf(bits)), packed);
  }

  static HWY_INLINE void Spread(uint64_t bits, const uint8_t* packed,
                                const uint8_t* fills, uint8_t* dense) {
    const auto is_true = MaskOf(bits);
    const auto values = hn::Expand(Load(packed), is_true);
    Store(hn::IfThenElse(is_true, values, Load(fills)), dense);
  }

 private:
  static HWY_INLINE hn::Mask<Tag> MaskOf(uint64_t bits) {
    return hn::LoadMaskBits(Tag(), reinterpret_cast<const uint8_t*>(&bits));
  }

  static HWY_INLINE hn::Vec<Tag> Load(const uint8_t* from) {
    return hn::BitCast(Tag(), hn::LoadU(ByteTag(), from));
  }

  static HWY_INLINE void Store(hn::Vec<Tag> rows, uint8_t* to) {
    hn::StoreU(hn::BitCast(ByteTag(), rows), ByteTag(), to);
  }
};

template <typename T>
using Shuffles = std::conditional_t<HWY_TARGET == HWY_AVX3 && sizeof(T) >= 4,
                                    NativeShuffles<T>, TableShuffles<T>>;

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
