#include <vector>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/xla/handler.h"
#include "tf_ops/masks/cpu/mask.h"
#include "tf_ops/masks/shapes.h"
#include "tf_ops/masks/xla_call.h"

namespace tf_where {
namespace {

// Counts the mask, then calls `write(args)`.
template <typename Write>
absl::Status CountThen(const HandlerCall& call, const Write& write) {
  if (*static_cast<const uint8_t*>(call.operands[0]) == 0) {
    return absl::InvalidArgumentError(
        "tf_where: at run time, the shape of a mask does not match the tensor "
        "that it masks or unmasks. Give them the same sizes.");
  }
  MaskArgs args = FromParameters(call.parameters);
  if (args.batch == 0) return absl::OkStatus();
  const cpu::Scratch<int64_t> scratch(
      cpu::MaskScratchBytes(args) / sizeof(int64_t), call.workers.memory);
  args.mask = static_cast<const uint8_t*>(call.operands[1]);
  args.counts = static_cast<int64_t*>(call.results[0]);
  args.scratch = scratch.data();
  cpu::CountMask(args, call.workers);
  return write(args);
}

bool HasCells(const MaskArgs& args, int64_t rows) {
  return args.outer > 0 && rows > 0 && args.inner > 0;
}

absl::Status Pack(const HandlerCall& call) {
  return CountThen(call, [&](const MaskArgs& args) {
    if (HasCells(args, args.size)) {
      cpu::PackRows(args, {call.operands[3], call.results[1], call.operands[2]},
                    cpu::ChooseRowLoops(args.width, args.row_bytes()),
                    call.workers);
    }
    return absl::OkStatus();
  });
}

absl::Status Unpack(const HandlerCall& call) {
  return CountThen(call, [&](const MaskArgs& args) {
    const auto* valid = static_cast<const int64_t*>(call.operands[4]);
    const bool is_exact = call.parameters[kMaskParameters] != 0;
    for (int64_t b = 0; is_exact && b < args.batch; ++b) {
      // A negative number marks the padding of a dynamic batch.
      if (valid[b] >= 0 && valid[b] != args.counts[b]) {
        return RowCountError(MaskOp::kUnmask, valid[b], args.counts[b]);
      }
    }
    if (HasCells(args, args.length)) {
      cpu::UnpackRows(
          args, {call.operands[3], call.results[1], call.operands[2], valid},
          cpu::ChooseRowLoops(args.width, args.row_bytes()), call.workers);
    }
    return absl::OkStatus();
  });
}

absl::Status Update(const HandlerCall& call) {
  return CountThen(call, [&](const MaskArgs& args) {
    const int64_t rows = *static_cast<const int64_t*>(call.operands[4]);
    if (rows != 1 && rows != args.counts[0]) {
      return RowCountError(MaskOp::kUpdate, rows, args.counts[0]);
    }
    if (HasCells(args, args.length)) {
      cpu::UpdateRows(args,
                      {call.operands[3], call.results[1], call.operands[2]},
                      rows == 1, call.workers);
    }
    return absl::OkStatus();
  });
}

absl::Status Coordinates(const HandlerCall& call) {
  return CountThen(call, [&](const MaskArgs& args) {
    if (!HasCells(args, args.size)) return absl::OkStatus();
    std::vector<int64_t*> starts;
    for (size_t i = 1; i < call.results.size(); ++i) {
      starts.push_back(static_cast<int64_t*>(call.results[i]));
    }
    cpu::WriteCoordinates(
        args,
        CoordinateArgs::Of(
            {call.parameters.begin() + kMaskParameters, call.parameters.end()},
            starts, static_cast<const int64_t*>(call.operands[2])),
        call.workers);
    return absl::OkStatus();
  });
}

absl::Status Splits(const HandlerCall& call) {
  cpu::CountBeforeSplits(
      static_cast<const uint8_t*>(call.operands[0]), call.parameters[0],
      {static_cast<const int64_t*>(call.operands[1]), call.parameters[1] - 1},
      static_cast<int64_t*>(call.results[0]));
  return absl::OkStatus();
}

const Handler<Splits> kSplits(kSplitsHandler);
const Handler<Pack> kPack(kPackHandler);
const Handler<Unpack> kUnpack(kUnpackHandler);
const Handler<Update> kUpdate(kUpdateHandler);
const Handler<Coordinates> kCoordinates(kCoordinatesHandler);

}  // namespace
}  // namespace tf_where
