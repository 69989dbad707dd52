#include "tf_ops/attention/cpu/visibility.h"

#include <algorithm>

namespace tf_where::cpu {
namespace {

// The lowest `count` bits. The count may lie outside [0, 64].
uint64_t LowBits(int64_t count) {
  if (count >= kTileKeys) return ~uint64_t{0};
  return count <= 0 ? 0 : (uint64_t{1} << count) - 1;
}

std::pair<int64_t, int64_t> RangeOf(const int64_t* ids, int64_t count) {
  const auto [least, most] = std::minmax_element(ids, ids + count);
  return {*least, *most};
}

}  // namespace

Visibility::Visibility(const AttentionArgs& args,
                       std::pmr::memory_resource* memory)
    : args_(args),
      tiles_(CeilDiv(args.sides[kKeys], kTileKeys)),
      tile_ids_(memory) {
  if (args.key_ids == nullptr) return;
  const int64_t keys = args.sides[kKeys];
  for (int64_t b = 0; b < args.sides[kBatch]; ++b) {
    for (int64_t key = 0; key < keys; key += kTileKeys) {
      tile_ids_.push_back(RangeOf(args.key_ids + b * keys + key,
                                  std::min(kTileKeys, keys - key)));
    }
  }
}

Visibility::Band Visibility::BandOf(const Sequence& sequence) const {
  const int64_t least = -sequence.queries;
  const int64_t most = sequence.keys;
  const int64_t offset =
      args_.offsets > 0 ? args_.query_offsets[sequence.index] : 0;
  const auto at = [&](int64_t distance) {
    int64_t sum = 0;
    if (__builtin_add_overflow(offset, distance, &sum))
      return distance < 0 ? least : most;
    return std::clamp(sum, least, most);
  };
  return {args_.left < 0 ? least : at(-args_.left),
          args_.right < 0 ? most : at(args_.right)};
}

TileRange Visibility::TilesOf(const Block& block) const {
  const int64_t last = block.query_of(block.lanes - 1);
  const Band band = BandOf(block.sequence);
  TileRange range = {std::max<int64_t>(0, block.query + band.first) / kTileKeys,
                     std::min(CeilDiv(block.sequence.keys, kTileKeys),
                              (last + band.last + kTileKeys) / kTileKeys)};
  if (args_.key_ids == nullptr) return range;
  const IdRange own =
      RangeOf(args_.query_ids + block.sequence.first_query + block.query,
              last - block.query + 1);
  const auto is_apart = [&](int64_t tile) {
    const IdRange& ids = tile_ids_[block.sequence.index * tiles_ + tile];
    return ids.second < own.first || own.second < ids.first;
  };
  while (range.first < range.end && is_apart(range.first)) ++range.first;
  while (range.first < range.end && is_apart(range.end - 1)) --range.end;
  return range;
}

uint64_t Visibility::MaskBits(const Broadcast& mask, int64_t offset,
                              int64_t size) const {
  const uint8_t* bytes = static_cast<const uint8_t*>(mask.data) + offset;
  if (mask.strides[kKeys] != 0) return mask_bits_(bytes, size);
  return *bytes != 0 ? ~uint64_t{0} : 0;
}

void Visibility::KeepSegments(const Block& block, int64_t key, int64_t size,
                              uint64_t* visible) const {
  const int64_t* own = args_.query_ids + block.sequence.first_query;
  const int64_t* ids = args_.key_ids + block.sequence.first_key + key;
  uint64_t same = 0;
  for (int64_t i = 0; i < block.lanes; ++i) {
    const int64_t id = own[block.query_of(i)];
    if (i == 0 || id != own[block.query_of(i - 1)]) {
      same = 0;
      for (int64_t k = 0; k < size; ++k) same |= uint64_t{ids[k] == id} << k;
    }
    visible[i] &= same;
  }
}

uint64_t Visibility::Find(const Block& block, int64_t tile,
                          uint64_t* visible) const {
  const int64_t key = tile * kTileKeys;
  const int64_t size = std::min(kTileKeys, block.sequence.keys - key);
  // What is the same for all lanes comes first, as it often hides the tile.
  uint64_t shared = LowBits(size);
  for (const Broadcast& mask : args_.mask) {
    if (block.StrideIn(mask) == 0)
      shared &= MaskBits(mask, block.OffsetIn(mask, key), size);
  }
  if (shared == 0) return 0;

  const Band band = BandOf(block.sequence);
  const auto window = [&](int64_t lane) {
    const int64_t place = block.query_of(lane) - key;
    return LowBits(place + band.last + 1) & ~LowBits(place + band.first);
  };
  if ((window(0) & window(block.lanes - 1) & shared) == shared) {
    std::fill_n(visible, block.lanes, shared);
  } else {
    for (int64_t i = 0; i < block.lanes; ++i) visible[i] = shared & window(i);
  }
  if (args_.key_ids != nullptr) KeepSegments(block, key, size, visible);
  for (const Broadcast& mask : args_.mask) {
    const int64_t offset = block.OffsetIn(mask, key);
    const int64_t stride = block.StrideIn(mask);
    for (int64_t i = 0; stride != 0 && i < block.lanes; ++i) {
      if (visible[i] != 0)
        visible[i] &= MaskBits(mask, offset + i * stride, size);
    }
  }
  uint64_t any = 0;
  for (int64_t i = 0; i < block.lanes; ++i) any |= visible[i];
  return any;
}

}  // namespace tf_where::cpu
