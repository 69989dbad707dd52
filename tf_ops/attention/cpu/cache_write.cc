#include "tf_ops/attention/cpu/cache_write.h"

#include <algorithm>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/scratch.h"

namespace tf_where::cpu {
namespace {

// Calls `pair(i)` for each i of the range, which gives a token and its place.
template <typename S, typename Pair>
void CopyAs(const HeadCopy& c, int64_t begin, int64_t end,
            const Workers& workers, const Pair& pair) {
  const int64_t size = c.heads * c.depth;
  const int64_t half = c.depth / 2;
  const auto at = [&](const void* list, int64_t i, int64_t each) {
    return static_cast<uint8_t*>(const_cast<void*>(list)) +
           i * each * WidthOf(c.type);
  };
  const Conversions<S> conversions = ChooseConversions<S>(c.type);
  const Scratch<S> memory(size + 2 * c.depth, workers.memory);
  S* cos = memory.data() + size;
  S* sin = cos + c.depth;
  for (int64_t i = begin; i < end; ++i) {
    const auto [token, place] = pair(i);
    const uint8_t* from = at(c.from, token, size);
    if (c.cos == nullptr) {
      std::copy_n(from, size * WidthOf(c.type), at(c.to, place, size));
      continue;
    }
    conversions.widen(from, size, 1, memory.data());
    conversions.widen(at(c.cos, token, c.depth), c.depth, 1, cos);
    conversions.widen(at(c.sin, token, c.depth), c.depth, 1, sin);
    for (S* x = memory.data(); x < cos; x += c.depth) {
      for (int64_t j = 0; j < half; ++j) {
        const S first = x[j];
        const S second = x[half + j];
        x[j] = first * cos[j] + second * sin[j];
        x[half + j] = second * cos[half + j] + first * sin[half + j];
      }
    }
    conversions.round(memory.data(), size, 1, at(c.to, place, size));
  }
}

template <typename Pair>
void Copy(const HeadCopy& c, int64_t begin, int64_t end, const Workers& workers,
          const Pair& pair) {
  if (c.heads == 0 || c.depth == 0 || begin == end) return;
  if (c.type == FloatType::kFloat64)
    return CopyAs<double>(c, begin, end, workers, pair);
  CopyAs<float>(c, begin, end, workers, pair);
}

struct Move {
  int64_t token;
  int64_t place;
};

}  // namespace

void GatherHeads(const HeadCopy& copy, const int32_t* sources, int64_t count,
                 const Workers& workers) {
  if (count == 0) return;
  ParallelFor(workers, count, 2 * copy.heads * copy.depth * WidthOf(copy.type),
              [&](int64_t begin, int64_t end) {
                Copy(copy, begin, end, workers,
                     [&](int64_t i) { return Move{sources[i], i}; });
              });
}

void ScatterHeads(const HeadCopy& copy, const int32_t* places, int64_t count,
                  const Workers& workers) {
  Copy(copy, 0, count, workers, [&](int64_t i) { return Move{i, places[i]}; });
}

}  // namespace tf_where::cpu
