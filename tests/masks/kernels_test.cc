// The threaded CPU kernels against the CUDA kernels on the simulated grid.

#include <algorithm>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/masks/cpu/mask.h"
#include "tf_ops/masks/cuda/mask.h"

namespace tf_where::testing {
namespace {

// The extents of a mask op, and its size.
MaskArgs Masking(Case& c, int64_t max_size) {
  MaskArgs args;
  args.width = c.OneOf({1, 2, 4, 8, 16});
  args.length =
      c.OneOf<int64_t>({c.Below(3), c.Side(), c.Side(), c.Below(max_size)});
  int64_t room = max_size / std::max<int64_t>(args.length, 1);
  for (int64_t* extent : {&args.inner, &args.batch, &args.outer}) {
    *extent = c.Below(2) == 0 ? 1 : std::min(c.Side(), room);
    room /= *extent;
  }
  args.size = 1 + c.Below(args.length + 2);
  return args;
}

// Counts one random mask on both devices.
struct CountedMask {
  CountedMask(Case& c, const MaskArgs& args)
      : on_cpu(args),
        on_gpu(args),
        stream(RandomStream(c)),
        mask(c.Mask(args.batch * args.length, c.PercentTrue())),
        counts{{args.batch * 8, 0}, {args.batch * 8, 0}},
        scratch{{cpu::MaskScratchBytes(args), 0},
                {cuda::MaskScratchBytes(args), 0}} {
    for (const int i : {0, 1}) {
      MaskArgs& each = i == 0 ? on_cpu : on_gpu;
      each.mask = mask.data();
      each.counts = counts[i].as<int64_t>();
      each.scratch = scratch[i].data();
    }
    cpu::CountMask(on_cpu, c.workers());
    c.Expect(
        cuda::CountMask(on_gpu, stream) == nullptr && counts[0] == counts[1],
        "a count");
  }

  MaskArgs on_cpu;
  MaskArgs on_gpu;
  cuda::Stream stream;
  Buffer mask;
  Buffer counts[2];
  Buffer scratch[2];
};

void CheckMasks(Case& c) {
  const MaskArgs args = Masking(c, c.max_size() / 4);
  const CountedMask counted(c, args);
  const int alignment = args.width >= 8 ? args.width / 2 : args.width;
  const Buffer fill = c.RandomBytes(args.width, alignment);
  const Buffer valid(args.batch * 8, 0);
  for (int64_t b = 0; b < args.batch; ++b) {
    valid.as<int64_t>()[b] = c.Below(2 * args.size + 2) - 1;
  }
  const cpu::RowLoops loops = cpu::ChooseRowLoops(args.width, args.row_bytes());
  const int64_t slab_row = args.batch * args.outer * args.row_bytes();
  for (const bool packs : {true, false}) {
    if (!packs && args.length == 0) continue;
    const Buffer from =
        c.RandomBytes(slab_row * (packs ? args.length : args.size), alignment);
    const int64_t bytes = slab_row * (packs ? args.size : args.length);
    const Buffer expected = c.Output(bytes, alignment);
    const Buffer out = c.Output(bytes, alignment);
    MoveArgs move = {from.data(), expected.data(), fill.data(),
                     c.Below(2) == 0 ? nullptr : valid.as<int64_t>()};
    (packs ? cpu::PackRows : cpu::UnpackRows)(counted.on_cpu, move, loops,
                                              c.workers());
    move.to = out.data();
    const cuda::Error error = (packs ? cuda::PackRows : cuda::UnpackRows)(
        counted.on_gpu, move, counted.stream);
    c.Expect(error == nullptr && out == expected,
             packs ? "packing" : "unpacking");
  }
}

// Against a plain loop, since it has no CUDA kernel.
void CheckUpdate(Case& c) {
  MaskArgs args = Masking(c, c.max_size() / 4);
  args.batch = args.outer = 1;
  if (args.length == 0) return;
  const CountedMask counted(c, args);
  const int64_t row = args.row_bytes();
  const bool repeats = c.Below(4) == 0;
  args = counted.on_cpu;
  args.size = repeats ? 1 : args.counts[0];
  const Buffer values = c.RandomBytes(args.size * row, 1);
  const Buffer dense = c.RandomBytes(args.length * row, 1);
  const Buffer expected = c.Output(dense.size(), 1);
  expected.CopyFrom(dense);
  for (int64_t i = 0, next = 0; i < args.length; ++i) {
    if (args.mask[i] == 0) continue;
    std::copy_n(values.data() + (repeats ? 0 : next++) * row, row,
                expected.data() + i * row);
  }
  const Buffer fresh = c.Output(dense.size(), 1);
  const Buffer& out = c.Below(2) == 0 ? dense : fresh;
  cpu::UpdateRows(args, {values.data(), out.data(), dense.data()}, repeats,
                  c.workers());
  c.Expect(out == expected, "an update");
}

void CheckCoordinates(Case& c) {
  MaskArgs args = {1 + c.Below(3), 1, 1, 1 + c.Below(11), 0, 8};
  std::vector<int64_t> extents;
  for (int64_t d = 0; d < args.inner; ++d) {
    extents.push_back(std::min(args.inner > 3 ? 1 + c.Below(3) : c.Side(),
                               c.max_size() / 8 / args.length));
    args.length *= extents.back();
  }
  args.size = 1 + c.Below(args.length);
  const CountedMask counted(c, args);
  const int64_t fill = -7;
  const int64_t rows = args.batch * args.size;
  const int64_t arrays = c.Below(2) == 0 ? 1 : args.inner;
  const auto into = [&](const Buffer& out) {
    std::vector<int64_t*> starts(arrays);
    for (int64_t i = 0; i < arrays; ++i)
      starts[i] = out.as<int64_t>() + i * rows;
    return CoordinateArgs::Of(extents, starts, &fill);
  };
  const Buffer expected = c.Output(rows * args.row_bytes(), 8);
  const Buffer out = c.Output(rows * args.row_bytes(), 8);
  cpu::WriteCoordinates(counted.on_cpu, into(expected), c.workers());
  c.Expect(cuda::WriteCoordinates(counted.on_gpu, into(out), counted.stream) ==
                   nullptr &&
               out == expected,
           "a coordinate");
}

const Checks kChecks = {CheckMasks, CheckUpdate, CheckCoordinates};

}  // namespace
}  // namespace tf_where::testing
