// Hashing, equality and order of the rows of one matrix. Only this differs from
// dtype to dtype.

#ifndef TF_OPS_UNIQUE_CPU_ROWS_H_
#define TF_OPS_UNIQUE_CPU_ROWS_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "tf_ops/common/cpu/parallel.h"
#include "tf_ops/unique/args.h"
#include "tf_ops/unique/cpu/hash.h"
#include "tf_ops/unique/cpu/key_sort.h"

namespace tf_where::cpu {

// A row is a sequence of keys: integers that compare as the row does.
class Rows {
 public:
  // Where in a row a key starts. The default is the first key.
  struct Place {
    int64_t column = 0;
    int64_t offset = 0;
  };

  virtual ~Rows() = default;

  // Whether a row is a single key. Equal hashes then mean equal rows.
  virtual bool has_one_key() const = 0;
  virtual bool may_have_nan() const = 0;
  virtual bool HasNan(int64_t row) const = 0;

  // Each writes `out[row]` for the rows from `begin` to `end`.
  virtual void Hash(int64_t begin, int64_t end, const Hasher& hasher,
                    uint64_t* out) const = 0;
  virtual void FirstKeys(int64_t begin, int64_t end, uint64_t* out) const = 0;

  // Whether row `begin + i` equals row `others[i]`, for each `i` below `count`.
  virtual bool AreEqual(int64_t begin, const int64_t* others,
                        int64_t count) const = 0;

  // Sets the key of each entry to that of row `row_of[entry.id]` at `place`.
  virtual void SetKeys(Place place, const int64_t* row_of, Keyed* entries,
                       int64_t count) const = 0;
  // Where rows go on that have `key` at `place`. Nothing if they end there.
  virtual std::optional<Place> After(Place place, uint64_t key) const = 0;
};

std::unique_ptr<Rows> RowsOfNumbers(const UniqueArgs& args, int64_t matrix,
                                    const Workers& workers);
// For one column or more.
std::unique_ptr<Rows> RowsOfStrings(const UniqueArgs& args, int64_t matrix);

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_ROWS_H_
