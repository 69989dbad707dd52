// The threaded kernels against plain loops, in buffers that end where the data
// does.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/attention/cpu/attention.h"

namespace tf_where::testing {
namespace {

// One random problem, with a bias, a mask, segments and offsets.
template <typename S>
class Trial {
 public:
  explicit Trial(Case& c) : c_(c), plan_(RandomPlan(c)) {}

  // The result and the four gradients.
  std::vector<Buffer> Run(const cpu::Workers& workers) {
    std::vector<Buffer> results;
    for (const Buffer* like : {&grad_, &query_, &key_, &value_, &bias_}) {
      results.push_back(c_.Output(like->size(), sizeof(S)));
    }
    const Buffer statistics = c_.Output(rows() * 16, 8);
    const void* inputs[] = {query_.data(),
                            key_.data(),
                            value_.data(),
                            &kScale,
                            kSeed,
                            bias_.data(),
                            mask_.data(),
                            ids_.data(),
                            ids_.data() + batch() * queries(),
                            offsets_,
                            results[0].data(),
                            statistics.data(),
                            grad_.data()};
    void* outputs[][3] = {
        {results[0].data(), statistics.data()},
        {results[1].data(), results[2].data(), results[3].data()},
        {results[4].data()}};
    for (plan_.pass = 0; plan_.pass < 3; ++plan_.pass) {
      int64_t parameters[kPlanIntegers + 2];
      std::memcpy(parameters, &plan_, sizeof(plan_));
      std::copy_n(varies_, 2, parameters + kPlanIntegers);
      cpu::Attend({parameters, inputs, outputs[plan_.pass]}, workers);
    }
    return results;
  }

  void CheckResult(const Buffer& result) const {
    for (int64_t row = 0;
         row < rows() && plan_.drop_below == 0 && plan_.cap_bits == 0;
         row += 1 + rows() / 20) {
      double total = 0;
      double sum = 0;  // Of the first element of the values.
      for (int64_t key = 0; key < keys(); ++key) {
        const double weight = Weight(row, key);
        total += weight;
        sum += weight * value_.as<S>()[KeyRow(row, key) * plan_.value_depth];
      }
      const double wanted = total == 0 ? 0 : sum / total;
      c_.Expect(
          std::abs(result.as<S>()[row * plan_.value_depth] - wanted) < 1e-4,
          "attention");
    }
  }

 private:
  static constexpr double kScale = 0.25;
  static constexpr int64_t kSeed[] = {1, -2};

  static AttentionPlan RandomPlan(Case& c) {
    const int64_t longest = c.max_size() > 100'000 ? 400 : 70;
    AttentionPlan plan;
    plan.type = static_cast<int64_t>(sizeof(S) == 8 ? FloatType::kFloat64
                                                    : FloatType::kFloat32);
    plan.kv_heads = 1 + c.Below(2);
    plan.sides[kBatch] = 1 + c.Below(2);
    plan.sides[kHeads] = plan.kv_heads * (1 + c.Below(3));
    plan.sides[kQueries] =
        1 + c.Below(c.OneOf<int64_t>({1, 4, longest, longest}));
    plan.sides[kKeys] =
        1 + c.Below(plan.sides[kQueries] <= 4 ? 9 * longest : longest);
    plan.depth = c.Below(20);
    plan.value_depth = 1 + c.Below(20);
    plan.left = c.OneOf<int64_t>({-1, -1, c.Below(90)});
    plan.right = c.OneOf<int64_t>({-1, -1, 0, c.Below(90)});
    plan.drop_below = c.OneOf<int64_t>({0, 0, int64_t{1} << 30});
    plan.set_soft_cap(c.OneOf<double>({0, 0, 0, 2}));
    plan.seeds = plan.biases = plan.masks = 1;
    plan.segment_ids = 2;
    plan.offsets = 1;
    return plan;
  }

  int64_t batch() const { return plan_.sides[kBatch]; }
  int64_t heads() const { return plan_.sides[kHeads]; }
  int64_t queries() const { return plan_.sides[kQueries]; }
  int64_t keys() const { return plan_.sides[kKeys]; }
  int64_t rows() const { return batch() * queries() * heads(); }
  int64_t KeyRow(int64_t row, int64_t key) const {
    return (row / heads() / queries() * keys() + key) * plan_.kv_heads +
           row % heads() / plan_.group();
  }

  Buffer Values(int64_t size) {
    Buffer values = c_.Output(size * int64_t{sizeof(S)}, sizeof(S));
    std::generate_n(values.as<S>(), size,
                    [&] { return static_cast<S>(c_.Below(17) - 8) / 8; });
    return values;
  }

  std::vector<int64_t> Ids() {
    std::vector<int64_t> ids(batch() * (queries() + keys()));
    const int64_t period = c_.OneOf({1, 40, 100'000, 100'000});
    for (size_t i = 0; i < ids.size(); ++i)
      ids[i] = static_cast<int64_t>(i) / period % 3;
    return ids;
  }

  double Weight(int64_t row, int64_t key) const {
    const int64_t at[] = {row / heads() / queries(), row % heads(),
                          row / heads() % queries(), key};
    int64_t offsets[2] = {};
    for (int i = 0; i < 2; ++i) {
      const Broadcast tensor(nullptr, varies_[i], plan_);
      for (int d = 0; d < kScoreDims; ++d)
        offsets[i] += at[d] * tensor.strides[d];
    }
    const int64_t ahead = key - at[kQueries] - offsets_[at[kBatch]];
    if (mask_.data()[offsets[1]] == 0 ||
        (plan_.left >= 0 && -ahead > plan_.left) ||
        (plan_.right >= 0 && ahead > plan_.right) ||
        ids_[row / heads()] !=
            ids_[batch() * queries() + at[kBatch] * keys() + key]) {
      return 0;
    }
    double dot = 0;
    for (int64_t d = 0; d < plan_.depth; ++d) {
      dot += query_.as<S>()[row * plan_.depth + d] *
             key_.as<S>()[KeyRow(row, key) * plan_.depth + d];
    }
    return std::exp(kScale * dot + bias_.as<S>()[offsets[0]]);
  }

  Case& c_;
  AttentionPlan plan_;
  const int64_t varies_[2] = {c_.Below(16), c_.Below(16)};
  const int64_t offsets_[2] = {c_.OneOf<int64_t>({0, 0, c_.Below(keys())}),
                               c_.Below(3 * keys()) - keys()};
  const Buffer query_ = Values(rows() * plan_.depth);
  const Buffer key_ = Values(batch() * keys() * plan_.kv_heads * plan_.depth);
  const Buffer value_ =
      Values(batch() * keys() * plan_.kv_heads * plan_.value_depth);
  const Buffer grad_ = Values(rows() * plan_.value_depth);
  const Buffer bias_ = Values(Broadcast(nullptr, varies_[0], plan_).size);
  const Buffer mask_ =
      c_.Mask(Broadcast(nullptr, varies_[1], plan_).size, c_.PercentTrue());
  const std::vector<int64_t> ids_ = Ids();
};

// The gradients' values are checked against NumPy, through the ops.
template <typename S>
void CheckAttention(Case& c) {
  Trial<S> trial(c);
  const std::vector<Buffer> alone = trial.Run({});
  trial.CheckResult(alone[0]);
  for (const Buffer& result : alone) {
    const S* values = result.as<S>();
    const int64_t count = result.size() / int64_t{sizeof(S)};
    c.Expect(std::all_of(values, values + count,
                         [](S v) { return std::isfinite(v); }),
             "an element that attention was to write");
  }
  c.Expect(trial.Run(c.workers()) == alone, "attention on several threads");
}

// Ragged rows against the same rows, told apart by segment ids.
void CheckRaggedRows(Case& c) {
  AttentionPlan plan;
  plan.type = static_cast<int64_t>(FloatType::kFloat64);
  plan.rows = c.Below(7);
  std::vector<int64_t> splits = {0};
  std::vector<int64_t> ids;
  for (int64_t row = 0; row < plan.rows; ++row) {
    ids.insert(ids.end(), c.Below(c.OneOf({2, 6, 70, 150})), row);
    splits.push_back(static_cast<int64_t>(ids.size()));
  }
  plan.kv_heads = 1 + c.Below(2);
  plan.sides[kBatch] = plan.seeds = 1;
  plan.sides[kHeads] = plan.kv_heads * (1 + c.Below(3));
  plan.sides[kQueries] = plan.sides[kKeys] = splits.back();
  plan.depth = plan.value_depth = 1 + c.Below(9);
  plan.left = c.OneOf<int64_t>({-1, c.Below(90)});
  plan.right = c.OneOf<int64_t>({-1, 0});
  plan.segment_ids = 2;
  const auto values = [&](int64_t heads) {
    const int64_t size = splits.back() * heads * plan.depth;
    Buffer buffer = c.Output(size * 8, 8);
    std::generate_n(buffer.as<double>(), size,
                    [&] { return static_cast<double>(c.Below(17) - 8) / 8; });
    return buffer;
  };
  const Buffer query = values(plan.sides[kHeads]);
  const Buffer key = values(plan.kv_heads);
  const double scale = 0.5;
  const auto run = [&](const int64_t* rows) {
    std::vector<Buffer> results;
    for (const Buffer* like : {&query, &query, &key, &key}) {
      results.push_back(c.Output(like->size(), 8));
    }
    const Buffer statistics = c.Output(query.size() / plan.depth * 2, 8);
    const void* inputs[] = {query.data(), key.data(),        key.data(),
                            &scale,       nullptr,           rows,
                            rows,         results[0].data(), statistics.data(),
                            query.data()};
    void* outputs[][3] = {
        {results[0].data(), statistics.data()},
        {results[1].data(), results[2].data(), results[3].data()}};
    for (plan.pass = 0; plan.pass < 2; ++plan.pass) {
      std::vector<int64_t> parameters(kPlanIntegers);
      std::memcpy(parameters.data(), &plan, sizeof(plan));
      c.Expect(cpu::Attend({parameters.data(), inputs, outputs[plan.pass]},
                           c.workers()),
               "valid row splits");
    }
    return results;
  };
  const std::vector<Buffer> wanted = run(ids.data());
  plan.is_ragged = 1;
  const std::vector<Buffer> found = run(splits.data());
  for (size_t i = 0; i < found.size(); ++i) {
    for (int64_t at = 0; at < found[i].size() / 8; ++at) {
      c.Expect(std::abs(found[i].as<double>()[at] -
                        wanted[i].as<double>()[at]) < 1e-9,
               "ragged attention");
    }
  }
}

const Checks kChecks = {CheckAttention<float>, CheckAttention<double>,
                        CheckRaggedRows};

}  // namespace
}  // namespace tf_where::testing
