#include <algorithm>

#include "tf_ops/cpu/graph_order.h"
#include "tf_ops/cpu/unique.h"
#include "tf_ops/xla/handler.h"
#include "tf_ops/xla/order_call.h"

namespace tf_where {
namespace {

int64_t* Result(const HandlerCall& call, int index) {
  return static_cast<int64_t*>(call.results[index]);
}

absl::Status Unique(const HandlerCall& call) {
  const auto& p = call.parameters;
  UniqueArgs args = {p[0],
                     p[1],
                     p[2],
                     static_cast<int>(p[3]),
                     static_cast<Ordering>(p[4]),
                     p[5] != 0,
                     p[6] != 0,
                     call.operands[0],
                     Result(call, 1),
                     Result(call, 3)};
  UniqueGroups groups = {p[7], Result(call, 0), Result(call, 2),
                         call.results[4]};
  const auto groups_for = [&groups](int64_t) { return groups; };
  const int64_t bound = args.rows;
  args.rows = std::clamp<int64_t>(
      *static_cast<const int64_t*>(call.operands[1]), 0, bound);
  if (args.rows == bound) {
    cpu::Unique(args, groups_for, call.workers);
    return absl::OkStatus();
  }
  // The rows are a dynamic dimension, so padding lies between the matrices.
  for (int64_t left = std::exchange(args.batch, 1); left > 0; --left) {
    cpu::Unique(args, groups_for, call.workers);
    args.data =
        static_cast<const char*>(args.data) + bound * args.columns * args.width;
    args.inverse = std::fill_n(args.inverse + args.rows, bound - args.rows, -1);
    ++args.count;
    groups.indices += groups.size;
    groups.counts += groups.size;
    groups.values = static_cast<char*>(groups.values) +
                    groups.size * args.columns * args.width;
  }
  return absl::OkStatus();
}

absl::Status TopologicalSort(const HandlerCall& call) {
  cpu::TopologicalSort({call.parameters[0], call.parameters[1],
                        static_cast<const uint8_t*>(call.operands[0]),
                        Result(call, 0), Result(call, 1)},
                       call.workers);
  return absl::OkStatus();
}

const Handler<Unique> kUnique(kUniqueHandler);
const Handler<TopologicalSort> kGraph(kGraphHandler);

}  // namespace
}  // namespace tf_where
