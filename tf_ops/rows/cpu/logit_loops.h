// The loops along some logits of one row, which have room for whole vectors.

#ifndef TF_OPS_ROWS_CPU_LOGIT_LOOPS_H_
#define TF_OPS_ROWS_CPU_LOGIT_LOOPS_H_

#include <cstdint>

namespace tf_where::cpu {

template <typename S>
struct LogitSummary {
  S greatest;
  S exponentials;  // The sum of exp(logit - greatest).
  S total;         // The sum of the logits.
};

// The gradient of a capped logit is grad * (its softmax - its target).
template <typename S>
struct LogitGradient {
  S greatest;
  S log_sum;
  S grad;
  S target;  // Of each class but the label.
  S cap;     // 0 for none.
};

template <typename S>
struct LogitLoops {
  // Replaces each with cap * tanh(logit / cap).
  void (*cap)(S* logits, int64_t size, S cap);
  LogitSummary<S> (*summarize)(const S* logits, int64_t size);
  // Replaces each with the gradient from before the cap.
  void (*differentiate)(S* logits, int64_t size, const LogitGradient<S>& g);
};

template <typename S>
LogitLoops<S> ChooseLogitLoops();

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_LOGIT_LOOPS_H_
