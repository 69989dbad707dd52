#ifndef TF_OPS_ATTENTION_CPU_VISIBILITY_H_
#define TF_OPS_ATTENTION_CPU_VISIBILITY_H_

#include <cstdint>
#include <memory_resource>
#include <utility>
#include <vector>

#include "tf_ops/attention/args.h"
#include "tf_ops/attention/cpu/blocks.h"
#include "tf_ops/attention/cpu/loops.h"

namespace tf_where::cpu {

// The tiles from `first` up to `end`.
struct TileRange {
  int64_t first;
  int64_t end;
};

// Which keys each query sees, by all the arguments that can hide one.
class Visibility {
 public:
  Visibility(const AttentionArgs& args, std::pmr::memory_resource* memory);

  // No tile outside this range has a key that the block sees.
  TileRange TilesOf(const Block& block) const;

  // Returns a bit for each key of the tile that any lane sees. Unless that is
  // none, it sets `visible` to the same for each lane.
  uint64_t Find(const Block& block, int64_t tile, uint64_t* visible) const;

 private:
  // The least and the greatest of some segment ids.
  using IdRange = std::pair<int64_t, int64_t>;
  // Query i of a sequence may see the keys from i + first to i + last. Both
  // are cut, so that no sum with an index overflows.
  struct Band {
    int64_t first;
    int64_t last;
  };

  Band BandOf(const Sequence& sequence) const;
  uint64_t MaskBits(const Broadcast& mask, int64_t offset, int64_t size) const;
  void KeepSegments(const Block& block, int64_t key, int64_t size,
                    uint64_t* visible) const;

  const AttentionArgs& args_;
  int64_t tiles_;
  std::pmr::vector<IdRange> tile_ids_;
  MaskBitsFn mask_bits_ = ChooseMaskBits();
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_ATTENTION_CPU_VISIBILITY_H_
