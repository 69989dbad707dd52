// The choice of instruction set. TensorFlow exports its own copy of Highway's
// dispatch state, so the choice is made here and that state is never touched.

#ifndef TF_OPS_COMMON_CPU_SIMD_H_
#define TF_OPS_COMMON_CPU_SIMD_H_

#include <cstdint>
#include <set>
#include <string>

// Whether the assembler can be trusted to know those of DotProducts.
#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define TF_WHERE_HAS_DOT_PRODUCTS 1
#else
#define TF_WHERE_HAS_DOT_PRODUCTS 0
#endif

namespace tf_where::cpu {

enum class Simd : uint8_t { kBaseline, kAvx2, kAvx512 };

// By the names that the compiler's target attribute uses, such as "f16c".
using CpuFeatures = std::set<std::string>;

// The best target that needs none but these features.
Simd BestSimd(const CpuFeatures& features);

// The best target that this CPU has and that TF_WHERE_SIMD allows.
Simd ActiveSimd();

const char* SimdName(Simd simd);

// The instructions that add several products of narrow values to each lane.
struct DotProducts {
  bool of_bytes = false;  // VNNI.
  bool of_bfloat16 = false;
};

// Those that the active target can use here, unless they are turned off.
DotProducts ActiveDotProducts();

// Overrides TF_WHERE_DOT_PRODUCTS, which turns them off if it is 0.
void AllowDotProducts(bool allows);

// Why the value of one of those two variables is not valid; empty if they are.
const std::string& SimdSettingError();

// The version of a function for the active target. One that was not compiled
// is null.
template <typename Fn>
Fn ChooseSimd(Fn baseline, Fn avx2, Fn avx512) {
  const Simd simd = ActiveSimd();
  if (simd >= Simd::kAvx512 && avx512 != nullptr) return avx512;
  if (simd >= Simd::kAvx2 && avx2 != nullptr) return avx2;
  return baseline;
}

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_SIMD_H_
