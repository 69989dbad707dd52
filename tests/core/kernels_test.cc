// What the kernels of all families share.

#include <cstdint>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/common/cpu/highway_targets.h"
#include "tf_ops/common/cpu/simd.h"
#include "tf_ops/common/divisor.h"

// After highway_targets.h, which configures it.
#include "hwy/highway.h"

namespace tf_where::testing {
namespace {

template <typename Index>
void CheckDivision(Case& c) {
  constexpr int kBits = 8 * sizeof(Index) - 1;
  const auto largest = static_cast<int64_t>((uint64_t{1} << kBits) - 1);
  const int64_t divisor = 1 + c.Below(largest >> c.Below(kBits));
  const int64_t multiple = largest / divisor * divisor;
  for (const int64_t n : {int64_t{0}, divisor - 1, divisor, multiple - 1,
                          multiple, largest, c.Below(largest)}) {
    const Index quotient = Divisor<Index>(divisor).Quotient(n);
    c.Expect(static_cast<int64_t>(quotient) == n / divisor, "a quotient");
  }
}

// A SIMD target is chosen only with every feature that Highway enables for it.
void CheckFeatures([[maybe_unused]] Case& c) {
#if defined(__x86_64__)
  for (const auto& [simd, names] :
       {std::pair(cpu::Simd::kAvx2, HWY_TARGET_STR_AVX2),
        std::pair(cpu::Simd::kAvx512, HWY_TARGET_STR_AVX3)}) {
    cpu::CpuFeatures all = {"sse3", "popcnt"};  // The compiler implies these.
    std::istringstream list(names);
    for (std::string name; std::getline(list, name, ',');) all.insert(name);
    all.erase("evex512");  // A switch of the compiler, and no CPU's feature.
    c.Expect(cpu::BestSimd(all) == simd, "the target for its own features");
    for (const std::string& name : all) {
      cpu::CpuFeatures fewer = all;
      fewer.erase(name);
      c.Expect(cpu::BestSimd(fewer) < simd, name.c_str());
    }
  }
#endif
}

// Threads that stay awake pass from one caller's work to another's.
void CheckSeveralCallers(Case& c) {
  constexpr int64_t kCount = 16;
  constexpr int kRounds = 20;
  if (!c.IsOneIn(16)) return;
  const auto call = [](int seed) {
    Case own(seed);
    const cpu::Workers workers = own.workers();
    std::vector<int> visits(kCount);
    for (int round = 1; round <= kRounds; ++round) {
      // A run of these wakes a thread that has no job yet.
      own.Expect(cpu::ThreadsFor(workers, 900 << 10) <= workers.threads,
                 "the threads of a small job");
      cpu::ParallelFor(workers, kCount, int64_t{1} << own.OneOf({14, 20}),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t i = begin; i < end; ++i) ++visits[i];
                       });
      own.Expect(visits == std::vector(kCount, round), "a shared loop");
    }
  };
  std::thread other(call, c.Below(1000));
  call(static_cast<int>(c.Below(1000)));
  other.join();
}

const Checks kChecks = {CheckSeveralCallers, CheckDivision<uint32_t>,
                        CheckDivision<uint64_t>, CheckFeatures};

}  // namespace
}  // namespace tf_where::testing
