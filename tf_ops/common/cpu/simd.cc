#include "tf_ops/common/cpu/simd.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <initializer_list>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tf_where::cpu {
namespace {

// The features of this CPU that a target may use, by the compiler's names.
CpuFeatures DetectFeatures() {
  CpuFeatures features;
#if defined(__x86_64__)
  __builtin_cpu_init();
// A macro, because the builtin takes only literals.
#define TF_WHERE_DETECT(name) \
  if (__builtin_cpu_supports(name)) features.insert(name)
  TF_WHERE_DETECT("sse2");
  TF_WHERE_DETECT("sse3");
  TF_WHERE_DETECT("ssse3");
  TF_WHERE_DETECT("sse4.1");
  TF_WHERE_DETECT("sse4.2");
  TF_WHERE_DETECT("popcnt");
  TF_WHERE_DETECT("avx");
  TF_WHERE_DETECT("avx2");
  TF_WHERE_DETECT("bmi");
  TF_WHERE_DETECT("bmi2");
  TF_WHERE_DETECT("fma");
  TF_WHERE_DETECT("avx512f");
  TF_WHERE_DETECT("avx512cd");
  TF_WHERE_DETECT("avx512vl");
  TF_WHERE_DETECT("avx512dq");
  TF_WHERE_DETECT("avx512bw");
#undef TF_WHERE_DETECT
  // The builtin knows this one only from GCC 11 on.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;  // NOLINT(*-isolate-declaration)
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0) {
    features.insert("f16c");
  }
#endif
  return features;
}

// For a target that this CPU has.
DotProducts DetectDotProducts([[maybe_unused]] Simd simd) {
#if TF_WHERE_HAS_DOT_PRODUCTS
  constexpr unsigned kExtendedFeatures = 7;
  unsigned first[4] = {};
  unsigned second[4] = {};
  __get_cpuid_count(kExtendedFeatures, 0, first, first + 1, first + 2,
                    first + 3);
  __get_cpuid_count(kExtendedFeatures, 1, second, second + 1, second + 2,
                    second + 3);
  if (simd == Simd::kAvx2) return {(second[0] & bit_AVXVNNI) != 0, false};
  if (simd == Simd::kAvx512) {
    return {(first[2] & bit_AVX512VNNI) != 0,
            (second[0] & bit_AVX512BF16) != 0};
  }
#endif
  return {};
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

struct Setting {
  Setting() {
    const std::string name = Variable("TF_WHERE_SIMD");
    bool is_known = name.empty();
    for (const Simd cap : {Simd::kBaseline, Simd::kAvx2, Simd::kAvx512}) {
      if (name != SimdName(cap)) continue;
      simd = std::min(simd, cap);
      is_known = true;
    }
    if (!is_known) {
      error = "TF_WHERE_SIMD is '" + name +
              "'. Set it to avx512, avx2 or baseline, or unset it.";
    }
    dot_products = DetectDotProducts(simd);
    const std::string dots = Variable("TF_WHERE_DOT_PRODUCTS");
    allows_dot_products = dots != "0";
    if (!dots.empty() && dots != "0" && dots != "1") {
      error = "TF_WHERE_DOT_PRODUCTS is '" + dots +
              "'. Set it to 0 or 1, or unset it.";
    }
  }

  Simd simd = BestSimd(DetectFeatures());
  DotProducts dot_products;
  std::atomic<bool> allows_dot_products;
  std::string error;
};

Setting& GetSetting() {
  static Setting& setting = *new Setting();
  return setting;
}

}  // namespace

Simd BestSimd(const CpuFeatures& features) {
  const auto has_all = [&](std::initializer_list<const char*> needed) {
    return std::all_of(needed.begin(), needed.end(), [&](const char* name) {
      return features.count(name) != 0;
    });
  };
  // What Highway enables for its targets AVX2 and AVX3. The compiler adds SSE3
  // and POPCNT to those by itself.
  if (!has_all({"sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx",
                "avx2", "bmi", "bmi2", "fma", "f16c"})) {
    return Simd::kBaseline;
  }
  return has_all({"avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw"})
             ? Simd::kAvx512
             : Simd::kAvx2;
}

Simd ActiveSimd() { return GetSetting().simd; }

DotProducts ActiveDotProducts() {
  const Setting& setting = GetSetting();
  return setting.allows_dot_products ? setting.dot_products : DotProducts();
}

void AllowDotProducts(bool allows) {
  GetSetting().allows_dot_products = allows;
}

const std::string& SimdSettingError() { return GetSetting().error; }

const char* SimdName(Simd simd) {
  if (simd == Simd::kAvx512) return "avx512";
  return simd == Simd::kAvx2 ? "avx2" : "baseline";
}

}  // namespace tf_where::cpu
