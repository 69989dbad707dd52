#include "tf_ops/cpu/simd.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace tf_where::cpu {
namespace {

// The checks cover what Highway's targets of the same names may use.
Simd BestSupported() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 =
      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd");
  if (avx2) return avx512 ? Simd::kAvx512 : Simd::kAvx2;
#endif
  return Simd::kBaseline;
}

struct Setting {
  Simd simd;
  std::string error;
};

Setting ReadSetting() {
  const Simd best = BestSupported();
  const char* value = std::getenv("TF_WHERE_SIMD");
  const std::string name = value == nullptr ? "" : value;
  if (name.empty()) return {best, ""};
  for (const Simd cap : {Simd::kBaseline, Simd::kAvx2, Simd::kAvx512}) {
    if (name == SimdName(cap)) return {std::min(best, cap), ""};
  }
  return {best, "TF_WHERE_SIMD is '" + name +
                    "'. Set it to avx512, avx2 or baseline, or unset it."};
}

const Setting& GetSetting() {
  static const Setting& setting = *new Setting(ReadSetting());
  return setting;
}

}  // namespace

Simd ActiveSimd() { return GetSetting().simd; }

const std::string& SimdSettingError() { return GetSetting().error; }

const char* SimdName(Simd simd) {
  if (simd == Simd::kAvx512) return "avx512";
  return simd == Simd::kAvx2 ? "avx2" : "baseline";
}

}  // namespace tf_where::cpu
