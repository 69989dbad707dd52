// The inner loops of masking. Each touches exactly the rows that it is given,
// so threads may work on neighbouring ones.

#ifndef TF_OPS_MASKS_CPU_ROWS_H_
#define TF_OPS_MASKS_CPU_ROWS_H_

#include <cstdint>

namespace tf_where::cpu {

// A stretch of a mask, with the rows on both sides of it.
struct MaskRun {
  const uint8_t* mask;
  int64_t length;  // Entries of the mask, and dense rows.
  int64_t packed;  // Packed rows. True entries past that many are ignored.
  int64_t row_bytes;
};

struct RowLoops {
  // Copies the rows of true entries together. Returns how many. If that is less
  // than `run.packed`, the packed rows after them may be overwritten.
  int64_t (*pack)(const MaskRun& run, const uint8_t* dense, uint8_t* packed);
  // Spreads rows to the true entries, and fills the others.
  void (*unpack)(const MaskRun& run, const uint8_t* packed, const void* fill,
                 uint8_t* dense);
  // Repeats one value over `bytes`.
  void (*fill)(const void* value, uint8_t* to, int64_t bytes);
};

// For values of `width` bytes that may be moved as bytes.
RowLoops ChooseRowLoops(int width, int64_t row_bytes);

// For values that must be assigned, such as strings.
template <typename T>
RowLoops ObjectRowLoops() {
  static constexpr auto kAssign = [](const void* from, int64_t step,
                                     uint8_t* to, int64_t bytes) {
    for (int64_t i = 0; i < bytes / int64_t{sizeof(T)}; ++i) {
      reinterpret_cast<T*>(to)[i] = static_cast<const T*>(from)[i * step];
    }
  };
  return {[](const MaskRun& run, const uint8_t* dense, uint8_t* packed) {
            const int64_t row = run.row_bytes;
            int64_t done = 0;
            for (int64_t i = 0; i < run.length && done < run.packed; ++i) {
              if (run.mask[i] == 0) continue;
              kAssign(dense + i * row, 1, packed + done++ * row, row);
            }
            return done;
          },
          [](const MaskRun& run, const uint8_t* packed, const void* fill,
             uint8_t* dense) {
            const int64_t row = run.row_bytes;
            int64_t done = 0;
            for (int64_t i = 0; i < run.length; ++i) {
              if (run.mask[i] != 0 && done < run.packed) {
                kAssign(packed + done++ * row, 1, dense + i * row, row);
              } else {
                kAssign(fill, 0, dense + i * row, row);
              }
            }
          },
          [](const void* value, uint8_t* to, int64_t bytes) {
            kAssign(value, 0, to, bytes);
          }};
}

// Copies `dense` to `out`, which may be the same, with the packed rows at the
// true entries. With `repeats`, the first packed row goes to all of those.
using UpdateLoop = void (*)(const MaskRun& run, const uint8_t* packed,
                            bool repeats, const uint8_t* dense, uint8_t* out);
UpdateLoop ChooseUpdateLoop(int64_t row_bytes);

int64_t CountTrue(const uint8_t* mask, int64_t length);

// A [rows, length] mask as bits. Each row starts a new word.
void PackBits(const uint8_t* mask, int64_t rows, int64_t length,
              uint64_t* words);

}  // namespace tf_where::cpu

#endif  // TF_OPS_MASKS_CPU_ROWS_H_
