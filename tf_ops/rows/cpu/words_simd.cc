// The product's loops for words that hold several values: integers, and pairs
// of bfloat16. A vector of floats carries their bits, and those of integer
// sums.
//
// The dot products are written in assembly, since a Highway target for each set
// of them would compile every kernel again.

#include <cstdint>
#include <cstdlib>

#include "tf_ops/rows/cpu/matmul_loops.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/words_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/rows/cpu/in_place-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

// Clang 22 ignores the AVX-512 target of Highway 1.3, and then knows no
// register for such a vector.
#undef TF_WHERE_WITH_ASSEMBLY
#if HWY_TARGET == HWY_AVX3 && HWY_COMPILER_CLANG >= 2200
#define TF_WHERE_WITH_ASSEMBLY \
  HWY_INLINE                   \
  __attribute__((target("avx512bw,avx512cd,avx512dq,avx512vl,bmi,bmi2")))
#else
#define TF_WHERE_WITH_ASSEMBLY HWY_INLINE
#endif

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

template <typename T, typename V>
HWY_INLINE auto As(V v) {
  return hn::BitCast(hn::Repartition<T, hn::DFromV<V>>(), v);
}

// VNNI multiplies signed bytes by unsigned ones. So this is added to each
// weight, and taken from the sums at the end.
constexpr int32_t kOffset = 128;

// No sum saturates. One that passes 2^31 wraps, and is right again at the end
// if the true sum fits 32 bits, as it does up to a depth of 132,000.
struct IntegerMath {
  template <typename V>
  static HWY_INLINE V Add(V a, V b) {
    return As<float>(hn::Add(As<uint32_t>(a), As<uint32_t>(b)));
  }
  static HWY_INLINE float Total(Vector sums) {
    const hn::RebindToUnsigned<Floats> d;
    return hn::GetLane(As<float>(hn::SumOfLanes(d, As<uint32_t>(sums))));
  }
};

struct ShortMath : IntegerMath {
  static constexpr int64_t kPerWord = 2;

  static TF_WHERE_WITH_ASSEMBLY Vector MulAdd(Vector left, Vector right,
                                              Vector sum) {
    const hn::RebindToSigned<Floats> d;
    sum = Add(sum, As<float>(hn::WidenMulPairwiseAdd(d, As<int16_t>(left),
                                                     As<int16_t>(right))));
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // Or else the compiler reorders the additions, and runs out of registers.
    asm("" : "+v"(sum.raw));
#endif
    return sum;
  }
};

// Unsigned values of type T, each in its part of a word. The bits of `kFlip`
// are flipped in each.
template <typename T, typename Arithmetic, uint32_t kFlip>
struct Words {
  using Stored = T;
  using Sum = float;
  using Math = Arithmetic;
  static constexpr int kBits = 32 / Math::kPerWord;

  template <typename V>
  static HWY_INLINE auto Flipped(V words) {
    constexpr uint32_t kOnes = kBits == 8 ? 0x01010101 : 0x00010001;
    const auto flips = hn::Set(hn::DFromV<V>(), kFlip * kOnes);
    return As<float>(kFlip == 0 ? words : hn::Xor(words, flips));
  }

  template <typename At, size_t kCount>
  static HWY_INLINE void Down(const At& at, Vector (&words)[kCount]) {
#if HWY_TARGET == HWY_AVX3
    if constexpr (kBits == 8 && kCount > 1) return Interleave(at, words);
#endif
    Unrolled<kCount>([&](int64_t j) HWY_ATTR {
      const hn::RebindToUnsigned<Floats> d;
      auto word = hn::Zero(d);
      Unrolled<Math::kPerWord>([&](int i) HWY_ATTR {
        const auto values =
            hn::LoadU(hn::Rebind<T, Floats>(), at(i) + j * kLanesOf<float>);
        word = hn::Or(word,
                      hn::ShiftLeftSame(hn::PromoteTo(d, values), i * kBits));
      });
      words[j] = Flipped(word);
    });
  }

#if HWY_TARGET == HWY_AVX3
  // The same for bytes, in a third of the operations. Interleaving works within
  // blocks of 16 bytes, so each row's groups of four are put in place first.
  template <typename At, size_t kCount>
  static HWY_INLINE void Interleave(const At& at, Vector (&words)[kCount]) {
    alignas(64) static constexpr uint32_t kOrder[] = {
        0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const hn::RebindToUnsigned<Floats> d;
    const hn::Repartition<uint8_t, Floats> bytes;
    const hn::Repartition<uint16_t, Floats> pairs;
    const auto row = [&](int64_t i) HWY_ATTR {
      const auto own = hn::LoadU(hn::FixedTag<uint8_t, 16 * kCount>(), at(i));
      return As<uint8_t>(hn::TableLookupLanes(hn::ResizeBitCast(d, own),
                                              hn::SetTableIndices(d, kOrder)));
    };
    const hn::Vec<decltype(bytes)> rows[] = {row(0), row(1), row(2), row(3)};
    Unrolled<kCount>([&](int64_t j) HWY_ATTR {
      const auto two = [&](int64_t i) HWY_ATTR {
        return As<uint16_t>(
            j < 2 ? hn::InterleaveLower(bytes, rows[i], rows[i + 1])
                  : hn::InterleaveUpper(bytes, rows[i], rows[i + 1]));
      };
      words[j] = Flipped(As<uint32_t>(
          j % 2 == 0 ? hn::InterleaveLower(pairs, two(0), two(2))
                     : hn::InterleaveUpper(pairs, two(0), two(2))));
    });
  }
#endif

  template <typename D>
  static HWY_INLINE hn::Vec<D> Along(D /*d*/, const T* values) {
    const hn::Repartition<hwy::UnsignedFromSize<kBits / 8>, D> parts;
    const auto stored = hn::LoadU(hn::Rebind<T, decltype(parts)>(), values);
    if constexpr (8 * sizeof(T) == kBits) {
      return Flipped(As<uint32_t>(stored));
    } else {
      return Flipped(As<uint32_t>(hn::PromoteTo(parts, stored)));
    }
  }
};

// As Keras does it, so that each result has the same bits.
void Rescale(float* sums, int64_t size, int32_t total, float scale,
             const float* divisors) {
  const Floats d;
  const auto excess = hn::Set(hn::RebindToUnsigned<Floats>(),
                              static_cast<uint32_t>(total) * kOffset);
  for (int64_t i = 0; i < size; i += kLanesOf<float>) {
    const auto exact = hn::Sub(As<uint32_t>(hn::LoadU(d, sums + i)), excess);
    hn::StoreU(hn::Div(hn::ConvertTo(d, As<int32_t>(exact)),
                       hn::Mul(hn::LoadU(d, divisors + i), hn::Set(d, scale))),
               d, sums + i);
  }
}

#if TF_WHERE_HAS_DOT_PRODUCTS && \
    (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2)
struct ByteMath : IntegerMath {
  static constexpr int64_t kPerWord = 4;

  static TF_WHERE_WITH_ASSEMBLY Vector MulAdd(Vector left, Vector right,
                                              Vector sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(right.raw), "v"(left.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0"
        : "+x"(sum.raw)
        : "x"(right.raw), "x"(left.raw));
#endif
    return sum;
  }
};

MatmulLoops<float> ByteLoops() {
  return AllLoops<Words<uint8_t, ByteMath, kOffset>>();
}
#else
MatmulLoops<float> ByteLoops() { std::abort(); }  // Never chosen.
#endif

MatmulLoops<float> FindIntegerLoops(int64_t per_word) {
  MatmulLoops<float> loops =
      per_word == 4 ? ByteLoops()
                    : AllLoops<Words<uint8_t, ShortMath, kOffset>>();
  loops.rescale = Rescale;
  return loops;
}

#if TF_WHERE_HAS_DOT_PRODUCTS && HWY_TARGET == HWY_AVX3
struct BFloat16Math : FloatMath {
  static constexpr int64_t kPerWord = 2;

  static TF_WHERE_WITH_ASSEMBLY Vector MulAdd(Vector left, Vector right,
                                              Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(right.raw), "v"(left.raw));
    return sum;
  }
};

MatmulLoops<float> FindBFloat16Loops() {
  return BlockLoops<Words<uint16_t, BFloat16Math, 0>>();
}
#else
MatmulLoops<float> FindBFloat16Loops() { std::abort(); }  // Never chosen.
#endif

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

MatmulLoops<float> ChooseIntegerLoops(int64_t per_word) {
  return TF_WHERE_CHOOSE_SIMD(FindIntegerLoops)(per_word);
}

MatmulLoops<float> ChooseBFloat16Loops() {
  return TF_WHERE_CHOOSE_SIMD(FindBFloat16Loops)();
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
