#include "tf_ops/reductions/cpu/mask_reader.h"

#include <algorithm>
#include <cstring>

namespace tf_where::cpu {
namespace {

template <int kBytes>
bool AreFalse(const uint8_t* bytes) {
  uint64_t any = 0;
  for (int i = 0; i < kBytes; i += 8) {
    uint64_t word;
    std::memcpy(&word, bytes + i, 8);
    any |= word;
  }
  return any == 0;
}

// Cuts off what is false at both ends, in steps of a whole vector of floats.
MaskPiece Trimmed(const uint8_t* bytes, int64_t size) {
  constexpr int kStep = 16;
  int64_t first = 0;
  while (first + kStep <= size && AreFalse<kStep>(bytes + first))
    first += kStep;
  int64_t last = size;
  if (size >= kStep && AreFalse<kStep>(bytes + size - kStep)) {
    last -= size % kStep;
    while (last > first && AreFalse<kStep>(bytes + last - kStep)) last -= kStep;
  }
  return {size, first, last, bytes + first};
}

}  // namespace

MaskReader::MaskReader(const BroadcastPlan& plan, const uint8_t* mask)
    : mask_(mask) {
  BroadcastPlan own;
  for (int d = 0; d < plan.rank; ++d) {
    own.Append(plan.extents[d], {plan.Varies(kCondition, d), true, true});
  }
  run_ = Divisor<uint64_t>(own.inner_extent());
  run_varies_ = own.Varies(kCondition, own.rank - 1);
  if (own.rank > 1) runs_ = Divisor<uint64_t>(own.extents[own.rank - 2]);
  for (int d = own.rank - 2; d >= 0; --d) {
    starts_.Prepend(own.extents[d], own.strides[kCondition][d]);
  }
}

MaskPiece MaskReader::Read(int64_t begin, int64_t limit,
                           uint8_t* buffer) const {
  const auto length = static_cast<int64_t>(run_.value());
  const auto run = static_cast<int64_t>(run_.Quotient(begin));
  const int64_t skipped = begin - run * length;
  const int64_t size = std::min(limit, length - skipped);
  if (length < kShortRun && size < limit && skipped == 0) {
    WriteOut(run, limit, buffer);
    return Trimmed(buffer, limit);
  }
  const uint8_t* start = mask_ + starts_[run];
  if (run_varies_) return Trimmed(start + skipped, size);
  return {size, 0, *start != 0 ? size : 0, nullptr};
}

void MaskReader::WriteOut(int64_t run, int64_t size, uint8_t* buffer) const {
  const auto length = static_cast<int64_t>(run_.value());
  // Each run is written at the full short length, and the next overwrites the
  // excess.
  for (int64_t at = 0; at < size;) {
    const uint8_t* start = mask_ + starts_[run];
    const auto next =
        static_cast<int64_t>((runs_.Quotient(run) + 1) * runs_.value());
    const int64_t end = std::min(size, at + (next - run) * length);
    if (run_varies_) {
      uint8_t pattern[kShortRun] = {};
      std::memcpy(pattern, start, length);
      for (; at < end; at += length)
        std::memcpy(buffer + at, pattern, kShortRun);
    } else {
      for (; at < end; at += length)
        std::memset(buffer + at, *start++, kShortRun);
    }
    run = next;
  }
}

}  // namespace tf_where::cpu
