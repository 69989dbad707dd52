#ifndef TF_OPS_UNIQUE_ARGS_H_
#define TF_OPS_UNIQUE_ARGS_H_

#include <cstdint>

namespace tf_where {

// How elements compare. Bytes alone do not say: -0.0 equals 0.0.
enum class Ordering : uint8_t {
  kBool,
  kUnsigned,
  kSigned,
  kFloat,  // IEEE, of 2, 4 or 8 bytes.
  kBFloat16,
  kComplex,
  kString,  // Elements are std::string_view.
};

// Finds the distinct rows in each of a batch of [rows, columns] matrices.
struct UniqueArgs {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 1;
  int width = 1;  // Bytes per element.
  Ordering ordering = Ordering::kUnsigned;
  bool sorted = true;     // Else in the order of first appearance.
  bool equal_nan = true;  // Else a row with a NaN equals no other.
  const void* data = nullptr;
  int64_t* inverse = nullptr;  // [batch, rows]
  int64_t* count = nullptr;    // [batch]
};

// The results of shape [batch, size].
struct UniqueGroups {
  // Fills what lies past the `count` groups of the first matrix.
  void Pad(int64_t count) const {
    for (int64_t i = count; i < size; ++i) {
      indices[i] = -1;
      counts[i] = 0;
    }
  }

  int64_t size = 0;
  int64_t* indices = nullptr;
  int64_t* counts = nullptr;
  // [batch, size, columns], padded with zeros. Null for strings.
  void* values = nullptr;
};

}  // namespace tf_where

#endif  // TF_OPS_UNIQUE_ARGS_H_
