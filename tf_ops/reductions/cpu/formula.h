// The arithmetic of one function, on panels. It takes up to three steps:
// summarize each tile, merge the summaries of a slice, and then give either a
// result for the slice or one for each of its elements.

#ifndef TF_OPS_REDUCTIONS_CPU_FORMULA_H_
#define TF_OPS_REDUCTIONS_CPU_FORMULA_H_

#include <cstdint>

#include "tf_ops/reductions/args.h"
#include "tf_ops/reductions/cpu/panel.h"

namespace tf_where::cpu {

// The most numbers in a summary. It has them for each lane of a strip.
inline constexpr int64_t kSummaryFields = 6;

template <typename S>
struct Parameters {
  Reduction reduction;
  S fill;
  // For the gradient of a reduction, that of each slice's result.
  const S* slice_grads;
  // Whether the panel is the only one that was summarized, and is still as that
  // step left it.
  bool is_whole;
};

template <typename S>
struct Formula {
  // Sets `summaries`, or with `merges` adds to them. Null if none is needed.
  void (*summarize)(const Panel<S>& panel, Reduction reduction, bool merges,
                    S* summaries);
  // Adds the summaries of a later part of the same slices.
  void (*merge)(bool has_rows, int64_t slices, const S* later, S* summaries);
  // Writes an S or an int64 for each slice, and may pad them to a vector.
  void (*finish)(bool has_rows, int64_t slices, const Parameters<S>& parameters,
                 const S* summaries, void* results);
  // Fills `panel.out`.
  void (*write)(const Panel<S>& panel, const Parameters<S>& parameters,
                const S* summaries);
  bool reads_values;
};

template <typename S>
Formula<S> ChooseFormula(Reduction reduction, bool is_gradient);

}  // namespace tf_where::cpu

#endif  // TF_OPS_REDUCTIONS_CPU_FORMULA_H_
