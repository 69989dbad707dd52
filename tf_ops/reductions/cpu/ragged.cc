// A long row is a dense reduction of its own. To set one up costs more than a
// short row does, so those of like length pass through the cache in bundles.

#include "tf_ops/reductions/cpu/ragged.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/reductions/cpu/reduce.h"

namespace tf_where::cpu {
namespace {

// In elements: the longest short row, a bundle, a task, and the shortest row
// that all threads share.
constexpr int64_t kShortRow = 256;
constexpr int64_t kBundle = 4096;
constexpr int64_t kTask = 1 << 15;
constexpr int64_t kSharedRow = 1 << 19;
// The room for a row in each kind of bundle, in tokens.
constexpr std::array<int64_t, 8> kRooms = {2, 4, 8, 16, 32, 64, 128, 256};
// What a row costs apart from its elements, in elements.
constexpr int64_t kRowCost = 32;

// The rows of one call. A token is one entry of the flat values.
class Rows {
 public:
  Rows(const ReduceArgs& args, const std::vector<ReduceDimension>& dimensions,
       const RowSplits& splits)
      : args(args), splits(splits), dimensions_(dimensions) {
    for (size_t d = 1; d < dimensions.size(); ++d) {
      token *= dimensions[d].extent;
      if (dimensions[d].mask_varies) mask_token *= dimensions[d].extent;
    }
  }

  bool mask_varies() const { return dimensions_[0].mask_varies; }
  bool has_element_grads() const {
    return args.is_gradient && IsSoftmax(args.reduction);
  }
  int64_t SizeOf(int64_t row) const { return splits.LengthOf(row) * token; }

  // Where a row starts in each tensor.
  const uint8_t* Input(int64_t row) const {
    return static_cast<const uint8_t*>(args.input) +
           splits.starts[row] * token * width;
  }
  const uint8_t* Mask(int64_t row) const {
    return args.mask + (mask_varies() ? splits.starts[row] * mask_token : 0);
  }
  const uint8_t* Other(int64_t row) const {
    const int64_t first = has_element_grads() ? splits.starts[row] : row;
    return static_cast<const uint8_t*>(args.other) +
           (args.is_gradient ? first * token * width : 0);
  }
  uint8_t* Out(int64_t row) const {
    return static_cast<uint8_t*>(args.out) +
           (args.writes_elements() ? splits.starts[row] : row) * token *
               out_width;
  }

  void AppendToken(ReduceArgs& part) const {
    for (size_t d = 1; d < dimensions_.size(); ++d) part.Append(dimensions_[d]);
  }

  void ReduceOne(int64_t row, const Workers& workers) const {
    ReduceArgs part = args;
    part.Append({splits.LengthOf(row), mask_varies(), true});
    AppendToken(part);
    part.input = Input(row);
    part.mask = Mask(row);
    part.other = Other(row);
    part.out = Out(row);
    Reduce(part, workers);
  }

  const ReduceArgs& args;
  const RowSplits& splits;
  const int64_t width = WidthOf(args.type);
  const int64_t out_width = GivesPositions(args.reduction) ? 8 : width;
  int64_t token = 1;       // Its elements.
  int64_t mask_token = 1;  // Its entries in the mask.

 private:
  const std::vector<ReduceDimension>& dimensions_;
};

// Collects short rows on one thread, and reduces them as dense matrices.
class Bundler {
 public:
  Bundler(const Rows& rows, const Workers& alone)
      : rows_(rows), alone_(alone), buffers_(1, alone.memory) {}

  void Add(int64_t row) {
    size_t kind = 0;
    while (kRooms[kind] < rows_.splits.LengthOf(row)) ++kind;
    waiting_[kind].push_back(row);
    const auto count = static_cast<int64_t>(waiting_[kind].size());
    if ((count + 1) * kRooms[kind] * rows_.token > kBundle) Flush(kind);
  }

  void FlushAll() {
    for (size_t kind = 0; kind < kRooms.size(); ++kind) Flush(kind);
  }

 private:
  struct alignas(kCacheLine) Buffers {
    uint8_t input[kBundle * 8];
    uint8_t grads[kBundle * 8];
    uint8_t out[kBundle * 8];
    uint8_t mask[kBundle];
  };

  void Flush(size_t kind) {
    std::vector<int64_t>& bundle = waiting_[kind];
    if (bundle.empty()) return;
    const auto count = static_cast<int64_t>(bundle.size());
    const int64_t room = kRooms[kind];
    Buffers& buffers = buffers_[0];
    std::memset(buffers.mask, 0, count * room * rows_.mask_token);
    for (int64_t i = 0; i < count; ++i) Load(bundle[i], i, room);

    ReduceArgs part = rows_.args;
    part.Append({count, true, false});
    part.Append({room, true, true});
    rows_.AppendToken(part);
    part.input = buffers.input;
    part.mask = buffers.mask;
    if (part.is_gradient) part.other = buffers.grads;
    part.out = buffers.out;
    Reduce(part, alone_);

    const bool is_each = part.writes_elements();
    const int64_t bytes = rows_.token * rows_.out_width;
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(buffers.out + i * (is_each ? room : 1) * bytes,
                  (is_each ? rows_.splits.LengthOf(bundle[i]) : 1) * bytes,
                  rows_.Out(bundle[i]));
    }
    bundle.clear();
  }

  void Load(int64_t row, int64_t place, int64_t room) {
    Buffers& buffers = buffers_[0];
    const int64_t length = rows_.splits.LengthOf(row);
    const int64_t bytes = rows_.token * rows_.width;
    std::copy_n(rows_.Input(row), length * bytes,
                buffers.input + place * room * bytes);
    if (rows_.has_element_grads()) {
      std::copy_n(rows_.Other(row), length * bytes,
                  buffers.grads + place * room * bytes);
    } else if (rows_.args.is_gradient) {
      std::copy_n(rows_.Other(row), bytes, buffers.grads + place * bytes);
    }
    const int64_t entries = rows_.mask_token;
    uint8_t* mask = buffers.mask + place * room * entries;
    if (rows_.mask_varies()) {
      std::copy_n(rows_.Mask(row), length * entries, mask);
    } else if (entries == 1 && length > 0) {
      std::fill_n(mask, length, *rows_.Mask(row));
    } else {
      for (int64_t i = 0; i < length; ++i) {
        std::copy_n(rows_.Mask(row), entries, mask + i * entries);
      }
    }
  }

  const Rows& rows_;
  const Workers& alone_;
  const Scratch<Buffers> buffers_;
  std::array<std::vector<int64_t>, kRooms.size()> waiting_;
};

}  // namespace

void ReduceRows(const ReduceArgs& args,
                const std::vector<ReduceDimension>& dimensions,
                const RowSplits& splits, const Workers& workers) {
  const auto is_empty = [](const ReduceDimension& d) { return d.extent == 0; };
  if (splits.rows == 0 ||
      std::any_of(dimensions.begin() + 1, dimensions.end(), is_empty)) {
    return;
  }
  const Rows rows(args, dimensions, splits);
  if (args.writes_elements()) {
    PreferHugePages(args.out, dimensions[0].extent * rows.token * rows.width);
  }

  // The data alone decides the tasks, so threads cannot change a bundle.
  std::vector<int64_t> firsts = {0};
  for (int64_t row = 0, cost = 0; row < splits.rows; ++row) {
    const int64_t size = rows.SizeOf(row);
    if (size >= kSharedRow) rows.ReduceOne(row, workers);
    cost += kRowCost + (size < kSharedRow ? std::max(size, rows.token) : 0);
    if (cost >= kTask || row + 1 == splits.rows) {
      firsts.push_back(row + 1);
      cost = 0;
    }
  }
  const Workers alone = workers.Alone();
  const auto tasks = static_cast<int64_t>(firsts.size()) - 1;
  ParallelTasks(workers, tasks, 4 * kTask * rows.width, [&](TaskQueue& queue) {
    Bundler bundler(rows, alone);
    while (const auto task = queue.Next()) {
      for (int64_t row = firsts[*task]; row < firsts[*task + 1]; ++row) {
        const int64_t size = rows.SizeOf(row);
        if (std::max(size, rows.token) <= kShortRow) {
          bundler.Add(row);
        } else if (size < kSharedRow) {
          rows.ReduceOne(row, alone);
        }
      }
      bundler.FlushAll();
    }
  });
}

}  // namespace tf_where::cpu
