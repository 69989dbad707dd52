#include "tf_ops/rows/cpu/dense.h"

#include <algorithm>
#include <optional>

#include "tf_ops/common/cpu/convert.h"
#include "tf_ops/common/cpu/transpose.h"
#include "tf_ops/rows/cpu/column_sums.h"
#include "tf_ops/rows/cpu/matmul.h"
#include "tf_ops/rows/cpu/row_loops.h"
#include "tf_ops/rows/cpu/rows.h"

namespace tf_where::cpu {
namespace {

// A copy of a matrix with a row for each of its columns, in S or in a narrower
// type that holds its values.
template <typename S>
class Transposed {
 public:
  Transposed(const Rows& from, int64_t rows, int64_t columns, FloatType type,
             const Workers& workers)
      : copy_{nullptr, type, PitchFor<S>(rows)},
        memory_(columns * copy_.pitch * WidthOf(type) / sizeof(S),
                workers.memory) {
    // A square that fits the first-level cache. Its side is whole blocks of
    // the transposition, so that one does not spill into its neighbour.
    constexpr int64_t kSide = 64;
    copy_.data = memory_.data();
    const auto widen = ChooseConversions<S>(from.type).widen;
    const TransposeFn transpose = ChooseTranspose(WidthOf(type));
    const int64_t bytes = 2 * kSide * columns * WidthOf(type);
    const auto copy = [&](int64_t i, int64_t j, const Rows& square) {
      const int64_t height = std::min(kSide, rows - i);
      const int64_t width = std::min(kSide, columns - j);
      for (int64_t k = 0; k < height; ++k) {
        if (type == kTypeOf<S>) {
          widen(from.At(i + k, j), width, 1,
                reinterpret_cast<S*>(square.At(k)));
        } else {
          std::copy_n(from.At(i + k, j), width * WidthOf(type), square.At(k));
        }
      }
      transpose(square.data, height, width, kSide, copy_.At(j, i), copy_.pitch);
    };
    ParallelFor(workers, CeilDiv(rows, kSide), bytes,
                [&](int64_t begin, int64_t end) {
                  S square[kSide * kSide] = {};
                  for (int64_t i = begin * kSide; i < end * kSide; i += kSide) {
                    for (int64_t j = 0; j < columns; j += kSide)
                      copy(i, j, {square, type, kSide});
                  }
                });
  }

  const Rows& rows() const { return copy_; }

 private:
  Rows copy_;
  Scratch<S> memory_;
};

}  // namespace

Chore Clearing(const RowArgs& args, const Selection& selection, int64_t size,
               void* first, void* second) {
  return {(args.rows - selection.count()) * size * WidthOf(args.type),
          [=, &selection, rows = args.rows](int64_t part, int64_t parts) {
            const int64_t step = CeilDiv(rows, parts);
            for (void* tensor : {first, second})
              selection.ClearOthers(tensor, size, part * step,
                                    std::min(rows, (part + 1) * step));
          }};
}

template <typename S>
void FindKernelGradient(const KernelGradient& k, const Workers& workers) {
  const bool swaps = k.transposes;
  const int64_t height = swaps ? k.width : k.depth;
  const FloatType type = k.inputs.type;
  const bool stays = type == k.grad.type && IsMultipliedInPairs(type);
  const Transposed<S> left(swaps ? k.grad : k.inputs, k.rows, height,
                           stays ? type : kTypeOf<S>, workers);
  Matmul product = {height,
                    k.rows,
                    swaps ? k.depth : k.width,
                    left.rows(),
                    swaps ? k.inputs : k.grad,
                    false,
                    k.result};
  product.adds = k.adds;
  Multiply<S>(product, workers);
}

template <typename S>
void Dense(const RowArgs& args, const Workers& workers) {
  const Selection selection(args, workers);
  Multiply<S>({selection.count(), args.depth, args.width,
               selection.Of(args.In(kInputs), args.depth),
               KernelOf(args, args.In(kWeights)), args.transposes_kernel,
               selection.Of(args.Out(kResult), args.width), args.In(kShifts),
               args.activation, args.Out(kNewSlopes)},
              workers,
              Clearing(args, selection, args.width, args.Out(kResult),
                       args.Out(kNewSlopes)));
}

template <typename S>
void FindProductGradients(const RowArgs& args, const ProductGradients& p,
                          const Workers& workers, const Chore& chore) {
  const int64_t count = p.rows;
  const int64_t width = args.width;
  const Rows& incoming = p.incoming;
  const Rows& slopes = p.slopes;

  // The gradient of the product, before the activation.
  Rows grad = incoming;
  std::optional<Scratch<S>> chained;
  if (slopes.data != nullptr) {
    const FloatType type =
        IsMultipliedInPairs(args.type) ? args.type : kTypeOf<S>;
    const int64_t pitch = PitchFor<S>(width);
    grad = {
        chained
            .emplace(count * pitch * WidthOf(type) / sizeof(S), workers.memory)
            .data(),
        type, pitch};
  }
  if (chained || p.for_bias != nullptr) {
    const auto chain = ChooseRowLoops<S>(args.type).chain;
    const auto round = ChooseConversions<S>(args.type).round;
    const bool is_wide = chained && grad.type == kTypeOf<S>;
    const Scratch<S> sums = SumColumns<S>(
        workers, count, 2 * width, 3 * width * int64_t{sizeof(S)},
        [&](int64_t begin, int64_t end, S* own) {
          S* spare = own + width;  // A row behind the sums.
          for (int64_t i = begin; i < end; ++i) {
            chain(args, incoming.At(i), chained ? slopes.At(i) : nullptr,
                  is_wide ? reinterpret_cast<S*>(grad.At(i)) : spare, own);
            if (chained && !is_wide) round(spare, width, 1, grad.At(i));
          }
        });
    if (p.for_bias != nullptr) round(sums.data(), width, 1, p.for_bias);
  }

  if (p.for_inputs.data != nullptr) {
    Multiply<S>({count, width, args.depth, grad, KernelOf(args, p.kernel),
                 !args.transposes_kernel, p.for_inputs},
                workers, chore);
  }
  if (p.for_kernel != nullptr) {
    FindKernelGradient<S>(
        {count, args.depth, width, p.inputs, grad, args.transposes_kernel,
         KernelOf(args, p.for_kernel), false},
        workers);
  }
}

template <typename S>
void DenseGrad(const RowArgs& args, const Workers& workers) {
  const Selection selection(args, workers);
  FindProductGradients<S>(
      args,
      {selection.count(), selection.Of(args.In(kInputs), args.depth),
       args.In(kWeights), selection.Of(args.In(kIncoming), args.width),
       selection.Of(args.In(kSlopes), args.width),
       selection.Of(args.Out(kForInputs), args.depth), args.Out(kForWeights),
       args.Out(kForShifts)},
      workers, Clearing(args, selection, args.depth, args.Out(kForInputs)));
}

template void FindProductGradients<float>(const RowArgs&,
                                          const ProductGradients&,
                                          const Workers&, const Chore&);
template void FindProductGradients<double>(const RowArgs&,
                                           const ProductGradients&,
                                           const Workers&, const Chore&);
template void FindKernelGradient<float>(const KernelGradient&, const Workers&);
template void FindKernelGradient<double>(const KernelGradient&, const Workers&);
template void Dense<float>(const RowArgs&, const Workers&);
template void Dense<double>(const RowArgs&, const Workers&);
template void DenseGrad<float>(const RowArgs&, const Workers&);
template void DenseGrad<double>(const RowArgs&, const Workers&);

}  // namespace tf_where::cpu
