// The cross-entropy of a product, from one tile of its logits at a time.
//
// A row's gradient needs a summary of all its logits. So the gradient either
// keeps whole rows of logits for a chunk of rows, which makes three products in
// all, or computes each tile a second time, which makes four.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory_resource>
#include <vector>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/rows/cpu/column_sums.h"
#include "tf_ops/rows/cpu/dense.h"
#include "tf_ops/rows/cpu/logit_loops.h"
#include "tf_ops/rows/cpu/matmul.h"
#include "tf_ops/rows/cpu/rows.h"

namespace tf_where::cpu {
namespace {

// A tile stays in the last-level cache, and its products last some
// milliseconds, beside which the waking of threads does not count.
constexpr int64_t kTileBytes = int64_t{4} << 20;
// Each chunk of rows reads the kernel anew, which at this height takes about 2%
// of the time.
constexpr int64_t kChunkRows = 1024;
// The edges of tiles fall on whole vectors of any target.
constexpr int64_t kClassStep = 64;
// The room for whole rows of logits: 256 rows of up to 51,200 classes. With the
// tiles, the op then stays within 64 MB.
constexpr int64_t kKeptBytes = int64_t{50} << 20;
// With fewer rows in a chunk, the passes over the kernel and its gradient cost
// more than a fourth product does.
constexpr int64_t kFewestKeptRows = 64;

// A range of the selected rows, or of the classes.
struct Span {
  int64_t end() const { return first + size; }

  int64_t first;
  int64_t size;
};

template <typename Fn>
void ForEachSpan(int64_t count, int64_t step, const Fn& fn) {
  for (int64_t first = 0; first < count; first += step)
    fn(Span{first, std::min(step, count - first)});
}

// The size of even parts that are no larger than `most`.
int64_t EvenStep(int64_t count, int64_t most) {
  return count == 0 ? 1 : CeilDiv(count, CeilDiv(count, most));
}

// What the logits of a row have shown so far.
template <typename S>
struct Score {
  void Add(const LogitSummary<S>& part, const S* logits, Span classes) {
    if (part.greatest > greatest) {
      exponentials *= std::exp(static_cast<double>(greatest) - part.greatest);
      greatest = part.greatest;
      const S* found = std::find(logits, logits + classes.size - 1, greatest);
      prediction = classes.first + (found - logits);
    }
    const double gap = static_cast<double>(part.greatest) - greatest;
    exponentials +=
        part.exponentials * (part.greatest < greatest ? std::exp(gap) : 1);
    total += part.total;
  }

  S greatest = -std::numeric_limits<S>::infinity();
  S at_label = 0;
  double exponentials = 0;
  double total = 0;
  int64_t prediction = 0;
};

// Computes tiles of logits, and what they show of their rows.
template <typename S>
class Logits {
 public:
  Logits(const RowArgs& args, const Workers& workers)
      : args_(args),
        workers_(workers),
        selection_(args, workers),
        bias_(args.Has(kShifts) ? args.width : 0, workers.memory),
        scores_(selection_.count(), workers.memory) {
    if (args.Has(kShifts))
      ChooseConversions<S>(args.type).widen(args.In(kShifts), args.width, 1,
                                            bias_.data());
  }

  const Selection& selection() const { return selection_; }
  Rows inputs() const { return selection_.Of(args_.In(kInputs), args_.depth); }
  int64_t LabelOf(int64_t row) const {
    return static_cast<const int64_t*>(args_.In(kLabels))[selection_.Pick(row)];
  }

  // Those of the kernel, or of its gradient.
  Rows ClassesOf(const void* kernel, Span classes) const {
    const Rows all = KernelOf(args_, kernel);
    return args_.transposes_kernel ? all.From(classes.first)
                                   : all.From(0, classes.first);
  }

  // The width of the tiles that have this height.
  int64_t ClassStep(int64_t rows) const {
    // The gradient may also keep its part of the kernel's.
    const int64_t most =
        kTileBytes / int64_t{sizeof(S)} / std::max(rows, args_.depth);
    return RoundUp(EvenStep(args_.width, std::max(most, kClassStep)),
                   kClassStep);
  }

  // `scores` says whether to add them to the scores of their rows.
  void Compute(Span rows, Span classes, Matrix<S> tile, bool scores) {
    Multiply<S>({rows.size,
                 args_.depth,
                 classes.size,
                 inputs().From(rows.first),
                 ClassesOf(args_.In(kWeights), classes),
                 args_.transposes_kernel,
                 {tile.data, kTypeOf<S>, tile.pitch},
                 bias_.empty() ? nullptr : &bias_[classes.first]},
                workers_);
    if (!scores && args_.soft_cap == 0) return;
    ParallelFor(workers_, rows.size, 4 * classes.size * int64_t{sizeof(S)},
                [&](int64_t i, int64_t end) {
                  for (; i < end; ++i) {
                    S* logits = tile.Row(i);
                    if (args_.soft_cap != 0)
                      loops_.cap(logits, classes.size,
                                 static_cast<S>(args_.soft_cap));
                    if (scores) AddToScore(rows.first + i, classes, logits);
                  }
                });
  }

  void ScoreAll() {
    const int64_t height = EvenStep(selection_.count(), kChunkRows);
    const int64_t width = ClassStep(height);
    const Scratch<S> memory(height * PitchFor<S>(width), workers_.memory);
    ForEachSpan(args_.width, width, [&](Span classes) {
      ForEachSpan(selection_.count(), height, [&](Span rows) {
        Compute(rows, classes, {memory.data(), PitchFor<S>(width)}, true);
      });
    });
  }

  // Takes them from the forward op, in place of `ScoreAll`.
  void SetStatistics(const S* statistics) {
    for (int64_t i = 0; i < selection_.count(); ++i) {
      const S* own = statistics + 2 * selection_.Pick(i);
      scores_[i].greatest = own[0];
      scores_[i].exponentials = std::exp(static_cast<double>(own[1]));
    }
  }

  S GreatestOf(int64_t row) const { return scores_[row].greatest; }
  S LogSumOf(int64_t row) const {
    return static_cast<S>(std::log(scores_[row].exponentials));
  }

  // Any of them may be null.
  void Store(void* losses, void* predictions, void* statistics) const {
    Spread(static_cast<S*>(losses), 1,
           [&](int64_t i, S* to) { *to = LossOf(i); });
    Spread(static_cast<int64_t*>(predictions), 1,
           [&](int64_t i, int64_t* to) { *to = scores_[i].prediction; });
    Spread(static_cast<S*>(statistics), 2, [&](int64_t i, S* to) {
      to[0] = GreatestOf(i);
      to[1] = LogSumOf(i);
    });
  }

 private:
  void AddToScore(int64_t row, Span classes, const S* logits) {
    const int64_t label = LabelOf(row) - classes.first;
    if (label >= 0 && label < classes.size)
      scores_[row].at_label = logits[label];
    // Short sums in S gather little rounding error.
    constexpr int64_t kPart = 4096;
    ForEachSpan(classes.size, kPart, [&](Span part) {
      const S* own = logits + part.first;
      scores_[row].Add(loops_.summarize(own, part.size), own,
                       {classes.first + part.first, part.size});
    });
  }

  S LossOf(int64_t row) const {
    const Score<S>& score = scores_[row];
    double expected = score.at_label;
    if (args_.smoothing != 0) {
      expected =
          (1 - args_.smoothing) * expected +
          args_.smoothing * score.total / static_cast<double>(args_.width);
    }
    return static_cast<S>(score.greatest - expected +
                          std::log(score.exponentials));
  }

  template <typename T, typename Fn>
  void Spread(T* output, int64_t size, const Fn& write) const {
    if (output == nullptr) return;
    std::fill_n(output, args_.rows * size, T{0});
    for (int64_t i = 0; i < selection_.count(); ++i)
      write(i, output + selection_.Pick(i) * size);
  }

  const RowArgs& args_;
  const Workers& workers_;
  const Selection selection_;
  const LogitLoops<S> loops_ = ChooseLogitLoops<S>();
  std::pmr::vector<S> bias_;
  std::pmr::vector<Score<S>> scores_;
};

// Takes each tile once, and adds its share to the gradients. Those of a half
// type are summed in S, and rounded after their last tile.
template <typename S>
class Backward {
 public:
  Backward(const RowArgs& args, const Workers& workers, const Logits<S>& logits,
           int64_t tile_classes)
      : args_(args),
        workers_(workers),
        logits_(logits),
        count_(logits.selection().count()),
        is_half_(WidthOf(args.type) != sizeof(S)),
        input_sums_(is_half_ && args.Out(kForInputs) != nullptr
                        ? count_ * args.depth
                        : 0,
                    workers.memory),
        kernel_sums_(is_half_ && args.Out(kForWeights) != nullptr
                         ? tile_classes * args.depth
                         : 0,
                     workers.memory),
        bias_sums_(args.Out(kForShifts) != nullptr ? args.width : 0,
                   workers.memory) {}

  // For a half type, the tiles of some classes must follow each other.
  void Add(Span rows, Span classes, Matrix<S> tile) {
    Differentiate(rows, classes, tile);
    const Rows grad = {tile.data, kTypeOf<S>, tile.pitch};
    if (args_.Out(kForInputs) != nullptr) AddForInputs(rows, classes, grad);
    if (args_.Out(kForWeights) != nullptr) AddForKernel(rows, classes, grad);
  }

  void Finish() const {
    if (void* for_bias = args_.Out(kForShifts))
      round_(bias_sums_.data(), args_.width, 1, for_bias);
    logits_.selection().ClearOthers(args_.Out(kForInputs), args_.depth);
    if (auto* for_kernel = static_cast<uint8_t*>(args_.Out(kForWeights));
        for_kernel != nullptr && count_ == 0)
      std::fill_n(for_kernel, args_.depth * args_.width * WidthOf(args_.type),
                  0);
  }

 private:
  void DifferentiateRow(int64_t row, Span classes, S* logits) const {
    const S grad = static_cast<const S*>(
        args_.In(kForLosses))[logits_.selection().Pick(row)];
    const auto cap = static_cast<S>(args_.soft_cap);
    const int64_t label = logits_.LabelOf(row) - classes.first;
    const bool has_label = label >= 0 && label < classes.size;
    const S ratio = has_label && cap != 0 ? logits[label] / cap : 0;
    const auto target =
        static_cast<S>(args_.smoothing / static_cast<double>(args_.width));
    loops_.differentiate(
        logits, classes.size,
        {logits_.GreatestOf(row), logits_.LogSumOf(row), grad, target, cap});
    if (has_label)
      logits[label] -=
          grad * static_cast<S>(1 - args_.smoothing) * (1 - ratio * ratio);
  }

  void Differentiate(Span rows, Span classes, Matrix<S> tile) {
    const int64_t summed = bias_sums_.empty() ? 0 : classes.size;
    const Scratch<S> sums = SumColumns<S>(
        workers_, rows.size, summed, 4 * classes.size * int64_t{sizeof(S)},
        [&](int64_t i, int64_t end, S* own) {
          for (; i < end; ++i) {
            DifferentiateRow(rows.first + i, classes, tile.Row(i));
            std::transform(own, own + summed, tile.Row(i), own, std::plus<S>());
          }
        });
    for (int64_t j = 0; j < summed; ++j)
      bias_sums_[classes.first + j] += sums[j];
  }

  void AddForInputs(Span rows, Span classes, const Rows& grad) const {
    const int64_t depth = args_.depth;
    const Rows result =
        logits_.selection().Of(args_.Out(kForInputs), depth).From(rows.first);
    const Rows sums =
        is_half_ ? Rows{input_sums_.data(), kTypeOf<S>, depth}.From(rows.first)
                 : result;
    Matmul product = {rows.size,
                      classes.size,
                      depth,
                      grad,
                      logits_.ClassesOf(args_.In(kWeights), classes),
                      !args_.transposes_kernel,
                      sums};
    product.adds = classes.first > 0;
    Multiply<S>(product, workers_);
    if (is_half_ && classes.end() == args_.width)
      Round(sums, rows.size, result);
  }

  void AddForKernel(Span rows, Span classes, const Rows& grad) const {
    const bool transposes = args_.transposes_kernel;
    const Rows result = logits_.ClassesOf(args_.Out(kForWeights), classes);
    const Rows sums = is_half_ ? Rows{kernel_sums_.data(), kTypeOf<S>,
                                      transposes ? args_.depth : classes.size}
                               : result;
    FindKernelGradient<S>({rows.size, args_.depth, classes.size,
                           logits_.inputs().From(rows.first), grad, transposes,
                           sums, rows.first > 0},
                          workers_);
    if (is_half_ && rows.end() == count_)
      Round(sums, transposes ? classes.size : args_.depth, result);
  }

  void Round(const Rows& sums, int64_t rows, const Rows& result) const {
    ParallelFor(workers_, rows, sums.pitch * int64_t{sizeof(S)},
                [&](int64_t i, int64_t end) {
                  for (; i < end; ++i)
                    round_(reinterpret_cast<const S*>(sums.At(i)), sums.pitch,
                           1, result.At(i));
                });
  }

  const RowArgs& args_;
  const Workers& workers_;
  const Logits<S>& logits_;
  const LogitLoops<S> loops_ = ChooseLogitLoops<S>();
  const decltype(Conversions<S>::round) round_ =
      ChooseConversions<S>(args_.type).round;
  int64_t count_;
  bool is_half_;
  Scratch<S> input_sums_;
  Scratch<S> kernel_sums_;
  std::pmr::vector<S> bias_sums_;
};

// The height of the chunks whose logits are kept, or 0 if that does not pay.
template <typename S>
int64_t KeptRows(const RowArgs& args, int64_t count) {
  const int64_t room =
      kKeptBytes / int64_t{sizeof(S)} / PitchFor<S>(args.width);
  const int64_t most = std::min(room, kChunkRows);
  // Sums in S for a whole kernel, or for many rows, would take far more room.
  const bool is_half = WidthOf(args.type) != sizeof(S);
  const bool pays = count <= most || (most >= kFewestKeptRows && !is_half);
  return pays && !args.Has(kStatistics) ? EvenStep(count, most) : 0;
}

}  // namespace

template <typename S>
void CrossEntropy(const RowArgs& args, const Workers& workers) {
  Logits<S> logits(args, workers);
  if (logits.selection().count() > 0) logits.ScoreAll();
  logits.Store(args.Out(kResult), args.Out(kPredictions),
               args.Out(kNewStatistics));
}

template <typename S>
void CrossEntropyGrad(const RowArgs& args, const Workers& workers) {
  Logits<S> logits(args, workers);
  const int64_t count = logits.selection().count();
  const int64_t kept = KeptRows<S>(args, count);
  const int64_t height = kept > 0 ? kept : EvenStep(count, kChunkRows);
  const int64_t width = logits.ClassStep(height);
  if (args.Has(kStatistics)) {
    logits.SetStatistics(static_cast<const S*>(args.In(kStatistics)));
  } else if (kept == 0) {
    logits.ScoreAll();
  }
  Backward<S> backward(args, workers, logits, width);
  const int64_t pitch = PitchFor<S>(kept > 0 ? args.width : width);
  const Scratch<S> memory(std::min(count, height) * pitch, workers.memory);
  if (kept > 0) {
    ForEachSpan(count, height, [&](Span rows) {
      logits.Compute(rows, {0, args.width}, {memory.data(), pitch}, true);
      ForEachSpan(args.width, width, [&](Span classes) {
        backward.Add(rows, classes, {&memory[classes.first], pitch});
      });
    });
  } else if (count > 0) {
    ForEachSpan(args.width, width, [&](Span classes) {
      ForEachSpan(count, height, [&](Span rows) {
        logits.Compute(rows, classes, {memory.data(), pitch}, false);
        backward.Add(rows, classes, {memory.data(), pitch});
      });
    });
  }
  backward.Finish();
  logits.Store(args.Out(kLateResult), args.Out(kLatePredictions), nullptr);
}

template void CrossEntropy<float>(const RowArgs&, const Workers&);
template void CrossEntropy<double>(const RowArgs&, const Workers&);
template void CrossEntropyGrad<float>(const RowArgs&, const Workers&);
template void CrossEntropyGrad<double>(const RowArgs&, const Workers&);

}  // namespace tf_where::cpu
