// The dtypes that ops take. An attr's list of types cannot spell the float8
// names, so ops declare `T: type` and kernels check it.

#ifndef TF_OPS_COMMON_OP_DTYPES_H_
#define TF_OPS_COMMON_OP_DTYPES_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "tensorflow/core/framework/types.h"
#include "tf_ops/common/float_type.h"

namespace tf_where {

// Bools, and numbers of 1, 2, 4, 8 or 16 whole bytes.
inline constexpr tensorflow::DataType kNumberTypes[] = {
    tensorflow::DT_BOOL,
    tensorflow::DT_INT8,
    tensorflow::DT_INT16,
    tensorflow::DT_INT32,
    tensorflow::DT_INT64,
    tensorflow::DT_UINT8,
    tensorflow::DT_UINT16,
    tensorflow::DT_UINT32,
    tensorflow::DT_UINT64,
    tensorflow::DT_HALF,
    tensorflow::DT_BFLOAT16,
    tensorflow::DT_FLOAT,
    tensorflow::DT_DOUBLE,
    tensorflow::DT_COMPLEX64,
    tensorflow::DT_COMPLEX128,
    tensorflow::DT_QINT8,
    tensorflow::DT_QINT16,
    tensorflow::DT_QINT32,
    tensorflow::DT_QUINT8,
    tensorflow::DT_QUINT16,
    tensorflow::DT_FLOAT8_E5M2,
    tensorflow::DT_FLOAT8_E4M3FN,
    tensorflow::DT_FLOAT8_E4M3FNUZ,
    tensorflow::DT_FLOAT8_E4M3B11FNUZ,
    tensorflow::DT_FLOAT8_E5M2FNUZ};

// For a float dtype, or for the parts of a complex one.
inline FloatType FloatTypeOf(tensorflow::DataType dtype) {
  switch (dtype) {
    case tensorflow::DT_HALF:
      return FloatType::kFloat16;
    case tensorflow::DT_BFLOAT16:
      return FloatType::kBFloat16;
    case tensorflow::DT_FLOAT:
    case tensorflow::DT_COMPLEX64:
      return FloatType::kFloat32;
    default:
      return FloatType::kFloat64;
  }
}

inline absl::Status CheckDtype(absl::string_view op, absl::string_view argument,
                               tensorflow::DataType dtype, bool takes_strings) {
  if (takes_strings && dtype == tensorflow::DT_STRING) return absl::OkStatus();
  for (const tensorflow::DataType number : kNumberTypes) {
    if (dtype == number) return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      op, ": ", argument, " has dtype ", tensorflow::DataTypeString(dtype),
      ". Pass ", takes_strings ? "strings, " : "",
      "bools or numbers of at least 8 bits."));
}

}  // namespace tf_where

#endif  // TF_OPS_COMMON_OP_DTYPES_H_
