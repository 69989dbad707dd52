// The pattern depends on the seed and the positions alone. So the gradient is
// the same op, and a selection of rows does not change what the others drop.

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/cpu/seeds.h"
#include "tf_ops/rows/cpu/row_loops.h"
#include "tf_ops/rows/cpu/rows.h"
#include "tf_ops/rows/cpu/selection.h"

namespace tf_where::cpu {

template <typename S>
void Dropout(const RowArgs& args, const Workers& workers) {
  if (args.rows == 0) return;
  const Selection selection(args, workers);
  const auto* seed = static_cast<const int64_t*>(args.In(kSeed));
  const uint64_t state = Mix(Mix(0, seed[0]), seed[1]);
  const uint64_t of_columns = Mix(state, 0);
  const uint64_t of_rows = Mix(state, 1);
  const Scratch<uint32_t> column_seeds(args.depth, workers.memory);
  for (int64_t i = 0; i < args.depth; ++i)
    column_seeds[i] = Draw(of_columns, i);
  const DropoutOf<S> dropout = {args.depth, column_seeds.data(),
                                static_cast<uint32_t>(args.drop_below),
                                static_cast<S>(BoostFor(args.drop_below))};
  const Rows x = selection.Of(args.In(kInputs), args.depth);
  const Rows result = selection.Of(args.Out(kResult), args.depth);
  const auto run = ChooseRowLoops<S>(args.type).dropout;
  selection.ClearOthers(args.Out(kResult), args.depth);
  ParallelFor(workers, selection.count(), 3 * args.depth * int64_t{sizeof(S)},
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  run(dropout, Draw(of_rows, x.Pick(i)), x.At(i), result.At(i));
              });
}

template void Dropout<float>(const RowArgs&, const Workers&);
template void Dropout<double>(const RowArgs&, const Workers&);

}  // namespace tf_where::cpu
