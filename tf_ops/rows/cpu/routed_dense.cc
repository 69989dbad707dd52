// The rows are sorted by route, as a list of places. Each expert then hands its
// part of that list to the dense layer's product, which reads rows where they
// lie.

#include <algorithm>
#include <cstdint>
#include <memory_resource>
#include <numeric>
#include <vector>

#include "tf_ops/rows/cpu/dense.h"
#include "tf_ops/rows/cpu/rows.h"

namespace tf_where::cpu {
namespace {

// The rows of each expert, in their order. Those with no expert come last.
class Routing {
 public:
  Routing(const RowArgs& args, const Workers& workers)
      : args_(args),
        workers_(workers),
        starts_(args.experts + 3, workers.memory),
        picks_(args.rows, workers.memory) {
    const auto* routes = static_cast<const int64_t*>(args.In(kRoutes));
    const auto* where = static_cast<const uint8_t*>(args.In(kChoices));
    const auto group = [&](int64_t row) {
      const bool is_routed =
          routes[row] >= 0 && (where == nullptr || where[row] != 0);
      return is_routed ? routes[row] : args.experts;
    };
    for (int64_t row = 0; row < args.rows; ++row) ++starts_[group(row) + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int64_t row = 0; row < args.rows; ++row)
      picks_[starts_[group(row) + 1]++] = row;
  }

  int64_t Count(int64_t expert) const {
    return starts_[expert + 1] - starts_[expert];
  }

  // An expert's rows of a tensor whose rows have `size` elements.
  Rows Of(int64_t expert, const void* tensor, int64_t size) const {
    return {tensor, args_.type, size, picks_.data() + starts_[expert]};
  }

  // An expert's part of a tensor that has `size` elements for each, or null.
  void* Share(int64_t expert, const void* tensor, int64_t size) const {
    return tensor == nullptr ? nullptr
                             : Rows{tensor, args_.type, size}.At(expert);
  }

  // Writes zeros to the rows that have no expert, unless `tensor` is null.
  void ClearOthers(void* tensor, int64_t size) const {
    const Rows others = Of(args_.experts, tensor, size);
    const int64_t bytes = size * WidthOf(args_.type);
    ParallelFor(workers_, tensor == nullptr ? 0 : Count(args_.experts), bytes,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i)
                    std::fill_n(others.At(i), bytes, 0);
                });
  }

  // Writes zeros to the share of each expert that has no row.
  void ClearIdle(void* tensor, int64_t size) const {
    const int64_t bytes = size * WidthOf(args_.type);
    ParallelFor(workers_, tensor == nullptr ? 0 : args_.experts, bytes,
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    auto* own = static_cast<uint8_t*>(Share(i, tensor, size));
                    std::fill_n(own, Count(i) == 0 ? bytes : 0, 0);
                  }
                });
  }

  // Calls `run(expert, workers)` for each expert that has rows. A thread that
  // has an expert to itself reads a kernel once and waits for no other. So only
  // an expert that would keep the other threads waiting is shared.
  template <typename Run>
  void ForEachExpert(const Run& run) const {
    // Reading a kernel takes as long as multiplying this many rows by it.
    constexpr int64_t kRowsPerRead = 12;
    std::pmr::vector<int64_t> busy(workers_.memory);
    int64_t left = 0;
    for (int64_t expert = 0; expert < args_.experts; ++expert) {
      if (Count(expert) == 0) continue;
      busy.push_back(expert);
      left += Count(expert) + kRowsPerRead;
    }
    std::sort(busy.begin(), busy.end(),
              [&](int64_t a, int64_t b) { return Count(a) > Count(b); });
    auto next = busy.begin();
    for (; next != busy.end(); ++next) {
      const int64_t own = Count(*next) + kRowsPerRead;
      if (2 * own * workers_.threads <= left) break;
      run(*next, workers_);
      left -= own;
    }
    const int64_t count = busy.end() - next;
    if (count == 0) return;
    ParallelTasks(workers_, count, left / count * args_.depth * args_.width / 4,
                  [&](TaskQueue& tasks) {
                    while (const auto task = tasks.Next())
                      run(next[*task], workers_.Alone());
                  });
  }

 private:
  const RowArgs& args_;
  const Workers& workers_;
  std::pmr::vector<int64_t> starts_;
  std::pmr::vector<int64_t> picks_;
};

}  // namespace

template <typename S>
void RoutedDense(const RowArgs& args, const Workers& workers) {
  if (args.rows == 0 || args.width == 0) return;
  const Routing routing(args, workers);
  const int64_t depth = args.depth;
  const int64_t width = args.width;
  routing.ClearOthers(args.Out(kResult), width);
  routing.ClearOthers(args.Out(kNewSlopes), width);
  routing.ForEachExpert([&](int64_t e, const Workers& own) {
    Multiply<S>(
        {routing.Count(e), depth, width, routing.Of(e, args.In(kInputs), depth),
         KernelOf(args, routing.Share(e, args.In(kWeights), depth * width)),
         args.transposes_kernel, routing.Of(e, args.Out(kResult), width),
         routing.Share(e, args.In(kShifts), width), args.activation,
         args.Out(kNewSlopes)},
        own);
  });
}

template <typename S>
void RoutedDenseGrad(const RowArgs& args, const Workers& workers) {
  const int64_t depth = args.depth;
  const int64_t width = args.width;
  if (depth == 0 && width == 0) return;
  const Routing routing(args, workers);
  routing.ClearOthers(args.Out(kForInputs), depth);
  routing.ClearIdle(args.Out(kForWeights), depth * width);
  routing.ClearIdle(args.Out(kForShifts), width);
  routing.ForEachExpert([&](int64_t e, const Workers& own) {
    FindProductGradients<S>(
        args,
        {routing.Count(e), routing.Of(e, args.In(kInputs), depth),
         routing.Share(e, args.In(kWeights), depth * width),
         routing.Of(e, args.In(kRoutedIncoming), width),
         routing.Of(e, args.In(kRoutedSlopes), width),
         routing.Of(e, args.Out(kForInputs), depth),
         routing.Share(e, args.Out(kForWeights), depth * width),
         routing.Share(e, args.Out(kForShifts), width)},
        own);
  });
}

template void RoutedDense<float>(const RowArgs&, const Workers&);
template void RoutedDense<double>(const RowArgs&, const Workers&);
template void RoutedDenseGrad<float>(const RowArgs&, const Workers&);
template void RoutedDenseGrad<double>(const RowArgs&, const Workers&);

}  // namespace tf_where::cpu
