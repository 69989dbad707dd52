// Chooses the loops for the operands' types, and the schedule for their sizes.

#include "tf_ops/rows/cpu/matmul.h"

#include <algorithm>
#include <optional>
#include <type_traits>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/cpu/simd.h"
#include "tf_ops/rows/cpu/matmul_loops.h"
#include "tf_ops/rows/cpu/schedules.h"

namespace tf_where::cpu {
namespace {

bool HasFewRows(const Matmul& m) {
  return m.rows <= kFewRows && m.inner <= kLongestSum;
}

void Do(const Chore& chore, const Workers& workers) {
  const int64_t parts = CeilDiv(chore.bytes, kChoreBytes);
  ParallelFor(workers, parts, kChoreBytes, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) chore.run(part, parts);
  });
}

template <typename S>
void MultiplyWith(const Matmul& m, const MatmulLoops<S>& loops,
                  const Workers& workers, const Chore& chore) {
  const auto in_place = m.transposes_b ? loops.dots : loops.stream;
  if (!HasFewRows(m) || in_place == nullptr ||
      !MultiplyFewRows(m, loops, workers))
    return MultiplyByBlocks(m, loops, workers, chore);
  Do(chore, workers);
}

// Takes each two values of a as a word. That needs a copy, unless the rows
// begin and end on words.
void MultiplyInPairs(Matmul m, const Workers& workers, const Chore& chore) {
  const Rows a = m.a;
  m.a = {a.data, FloatType::kFloat32, a.pitch / 2, a.picks};
  std::optional<Scratch<float>> copy;
  if (m.inner % 2 != 0 || a.pitch % 2 != 0 ||
      reinterpret_cast<uintptr_t>(a.data) % sizeof(float) != 0) {
    const int64_t words = CeilDiv(m.inner, int64_t{2});
    const int64_t pitch = PitchFor<float>(words);
    m.a = {copy.emplace(m.rows * pitch, workers.memory).data(),
           FloatType::kFloat32, pitch};
    ParallelFor(workers, m.rows, 8 * words, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        std::fill(std::copy_n(a.At(i), 2 * m.inner, m.a.At(i)),
                  m.a.At(i, words), 0);
    });
  }
  MultiplyByBlocks(m, ChooseBFloat16Loops(), workers, chore);
}

}  // namespace

int64_t IntegersPerWord() { return ActiveDotProducts().of_bytes ? 4 : 2; }

bool IsMultipliedInPairs(FloatType type) {
  return type == FloatType::kBFloat16 && ActiveDotProducts().of_bfloat16;
}

template <typename S>
void Multiply(const Matmul& m, const Workers& workers, const Chore& chore) {
  if (m.rows == 0 || m.columns == 0) return Do(chore, workers);
  if constexpr (std::is_same_v<S, float>) {
    if (m.integers != nullptr)
      return MultiplyWith(m, ChooseIntegerLoops(m.integers->per_word), workers,
                          chore);
    if (m.b.codes != nullptr)
      return MultiplyWith(m, ChooseCodeLoops(*m.b.codes), workers, chore);
    // With few rows, reading b is all the work.
    if (m.a.type == m.b.type && IsMultipliedInPairs(m.b.type) && !HasFewRows(m))
      return MultiplyInPairs(m, workers, chore);
  }
  MultiplyWith(m, ChooseFloatLoops<S>(m.b.type), workers, chore);
}

template void Multiply<float>(const Matmul&, const Workers&, const Chore&);
template void Multiply<double>(const Matmul&, const Workers&, const Chore&);

}  // namespace tf_where::cpu
