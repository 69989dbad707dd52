// Hands whole rows to the short cut of softmax_row.h.

#ifndef TF_OPS_REDUCTIONS_CPU_ROW_RUNNER_H_
#define TF_OPS_REDUCTIONS_CPU_ROW_RUNNER_H_

#include <cstdint>

#include "tf_ops/reductions/cpu/problem.h"
#include "tf_ops/reductions/cpu/softmax_row.h"

namespace tf_where::cpu {

template <typename S>
class RowRunner {
 public:
  // A longer row would leave the cache between its passes.
  static constexpr int64_t kLongestRow = int64_t{1} << 17;

  explicit RowRunner(const Problem& problem) : problem_(problem) {}

  bool Serves() const {
    const Layout& layout = problem_.layout;
    return row_ != nullptr && layout.kind() == Layout::Kind::kRows &&
           layout.has_consecutive_slices() && length_ <= kLongestRow &&
           problem_.mask.HasWholeRows(length_);
  }

  // False if the row is left to the panels.
  bool Run(int64_t offset, int64_t slice) {
    const ReduceArgs& args = problem_.args;
    const MaskPiece piece = problem_.mask.Read(offset, length_, nullptr);
    const int64_t size = piece.last - piece.first;
    if (size == 0 && args.writes_elements()) {
      Blank(offset, length_);
      return true;
    }
    if (size < kPadding) return false;
    const int64_t first = offset + piece.first;
    uint8_t* out = problem_.OutAt(args.writes_elements() ? first : slice);
    const int64_t other = problem_.has_element_grads ? first
                          : args.is_gradient         ? slice
                                                     : 0;
    S* terms = size <= kTileElements ? terms_ : nullptr;
    if (terms == nullptr && can_use_out_) terms = reinterpret_cast<S*>(out);
    const bool streams =
        problem_.stores == Stores::kStreamed &&
        terms != reinterpret_cast<S*>(out) &&
        (reinterpret_cast<uintptr_t>(out) | size * problem_.width) %
                kCacheLine ==
            0;
    if (!row_({{problem_.At(args.input, first), piece.bytes, size,
                problem_.ahead, problem_.mask_ahead},
               problem_.At(args.other, other),
               out,
               terms,
               streams})) {
      return false;
    }
    if (args.writes_elements()) {
      Blank(offset, piece.first);
      Blank(offset + piece.last, length_ - piece.last);
    }
    return true;
  }

 private:
  void Blank(int64_t offset, int64_t size) const {
    static constexpr uint8_t kZero[sizeof(S)] = {};
    const ReduceArgs& args = problem_.args;
    const bool fills =
        args.reduction == Reduction::kLogSoftmax && !args.is_gradient;
    const uint8_t* blank = fills ? problem_.At(args.other, 0) : kZero;
    if (size > 0)
      problem_.copy(kZero, blank, blank, problem_.OutAt(offset), size, nullptr);
  }

  alignas(kCacheLine) S terms_[kTileElements];
  const Problem& problem_;
  const SoftmaxRowFn row_ = ChooseSoftmaxRow(problem_.args);
  const int64_t length_ = problem_.layout.whole().along;
  const bool can_use_out_ = problem_.width == sizeof(S) &&
                            problem_.args.writes_elements() &&
                            problem_.args.out != problem_.args.input &&
                            problem_.args.out != problem_.args.other;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_ROW_RUNNER_H_
