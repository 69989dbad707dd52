// Layer norm and RMS norm. Their weights are in S, whatever the rows are in.

#include <algorithm>
#include <memory_resource>
#include <vector>

#include "tf_ops/rows/cpu/column_sums.h"
#include "tf_ops/rows/cpu/row_loops.h"
#include "tf_ops/rows/cpu/rows.h"
#include "tf_ops/rows/cpu/selection.h"

namespace tf_where::cpu {
namespace {

// The norm, with ones and zeros for the weights that it lacks.
template <typename S>
class Weighted : public NormOf<S> {
 public:
  Weighted(const RowArgs& args, const Workers& workers)
      : NormOf<S>{args.depth, args.centers, static_cast<S>(args.epsilon),
                  static_cast<const S*>(args.In(kWeights)),
                  static_cast<const S*>(args.In(kShifts))},
        ones_(this->scale == nullptr ? args.depth : 0, 1, workers.memory),
        zeros_(this->offset == nullptr ? args.depth : 0, 0, workers.memory) {
    if (this->scale == nullptr) this->scale = ones_.data();
    if (this->offset == nullptr) this->offset = zeros_.data();
  }

 private:
  std::pmr::vector<S> ones_;
  std::pmr::vector<S> zeros_;
};

}  // namespace

template <typename S>
void Norm(const RowArgs& args, const Workers& workers) {
  if (args.rows == 0) return;  // Their depth may then be of any size.
  const Selection selection(args, workers);
  const Weighted<S> norm(args, workers);
  const Rows x = selection.Of(args.In(kInputs), args.depth);
  const Rows result = selection.Of(args.Out(kResult), args.depth);
  const auto run = ChooseRowLoops<S>(args.type).norm;
  selection.ClearOthers(args.Out(kResult), args.depth);
  ParallelFor(workers, selection.count(), 4 * args.depth * int64_t{sizeof(S)},
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  run(norm, x.At(i), result.At(i));
              });
}

// The statistics of each row are computed anew, while it is in the cache
// anyway.
template <typename S>
void NormGrad(const RowArgs& args, const Workers& workers) {
  if (args.rows == 0 && !args.Has(kWeights) && !args.Has(kShifts)) return;
  const Selection selection(args, workers);
  const Weighted<S> norm(args, workers);
  const int64_t size = args.depth;
  const Rows x = selection.Of(args.In(kInputs), size);
  const Rows grad = selection.Of(args.In(kIncoming), size);
  const Rows for_x = selection.Of(args.Out(kForInputs), size);
  const auto run = ChooseRowLoops<S>(args.type).norm_grad;
  selection.ClearOthers(args.Out(kForInputs), size);
  const Scratch<S> sums = SumColumns<S>(
      workers, selection.count(), 2 * size, 8 * size * int64_t{sizeof(S)},
      [&](int64_t begin, int64_t end, S* own) {
        for (int64_t i = begin; i < end; ++i)
          run(norm, x.At(i), grad.At(i), for_x.At(i), own);
      });
  if (void* for_scale = args.Out(kForWeights))
    std::copy_n(sums.data(), size, static_cast<S*>(for_scale));
  if (void* for_offset = args.Out(kForShifts))
    std::copy_n(sums.data() + size, size, static_cast<S*>(for_offset));
}

template void Norm<float>(const RowArgs&, const Workers&);
template void Norm<double>(const RowArgs&, const Workers&);
template void NormGrad<float>(const RowArgs&, const Workers&);
template void NormGrad<double>(const RowArgs&, const Workers&);

}  // namespace tf_where::cpu
