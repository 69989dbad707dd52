#ifndef TF_OPS_ROWS_CPU_ROWS_H_
#define TF_OPS_ROWS_CPU_ROWS_H_

#include <optional>
#include <string>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/rows/args.h"

namespace tf_where::cpu {

// Runs any op of this family. Returns the message of an error, if it finds one.
std::optional<std::string> RunOnRows(const RowArgs& args,
                                     const Workers& workers);

// Its passes. S is float, or double for float64 values.
template <typename S>
void Dense(const RowArgs& args, const Workers& workers);
template <typename S>
void DenseGrad(const RowArgs& args, const Workers& workers);
template <typename S>
void Norm(const RowArgs& args, const Workers& workers);
template <typename S>
void NormGrad(const RowArgs& args, const Workers& workers);
template <typename S>
void Dropout(const RowArgs& args, const Workers& workers);
void QuantizedDense(const RowArgs& args, const Workers& workers);
template <typename S>
void RoutedDense(const RowArgs& args, const Workers& workers);
template <typename S>
void RoutedDenseGrad(const RowArgs& args, const Workers& workers);
template <typename S>
void CrossEntropy(const RowArgs& args, const Workers& workers);
template <typename S>
void CrossEntropyGrad(const RowArgs& args, const Workers& workers);

}  // namespace tf_where::cpu

#endif  // TF_OPS_ROWS_CPU_ROWS_H_
