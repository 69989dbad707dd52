// The threaded kernel against a std::map of rows.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "tests/native/harness.h"
#include "tf_ops/unique/cpu/by_hashing.h"
#include "tf_ops/unique/cpu/hash.h"
#include "tf_ops/unique/cpu/rows.h"
#include "tf_ops/unique/cpu/unique.h"

namespace tf_where::testing {
namespace {

// It holds any integer of 64 bits exactly, on x86-64 and on aarch64.
using Number = long double;  // NOLINT(google-runtime-float)

// An IEEE number from its fields.
Number Decode(uint64_t bits, int width, int fraction_bits) {
  const int exponent_bits = 8 * width - 1 - fraction_bits;
  const uint64_t implicit_one = uint64_t{1} << fraction_bits;
  const uint64_t fraction = bits % implicit_one;
  const int all_ones = (1 << exponent_bits) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits) & all_ones;
  if (exponent == all_ones && fraction != 0) return NAN;
  const Number magnitude =
      exponent == all_ones
          ? std::numeric_limits<Number>::infinity()
          : std::ldexp(static_cast<Number>(fraction +
                                           (exponent == 0 ? 0 : implicit_one)),
                       std::max(exponent, 1) - all_ones / 2 - fraction_bits);
  return (bits >> (8 * width - 1)) == 0 ? magnitude : -magnitude;
}

Number Read(const uint8_t* at, Ordering ordering, int width) {
  uint64_t bits = 0;
  std::memcpy(&bits, at, width);
  switch (ordering) {
    case Ordering::kBool:
      return bits != 0 ? 1 : 0;
    case Ordering::kUnsigned:
      return static_cast<Number>(bits);
    case Ordering::kSigned:
      return static_cast<Number>(bits) -
             std::ldexp(static_cast<Number>(bits >> (8 * width - 1)),
                        8 * width);
    case Ordering::kBFloat16:
      return Decode(bits, width, 7);
    default:
      return Decode(bits, width,
                    std::map<int, int>{{2, 10}, {4, 23}, {8, 52}}[width]);
  }
}

// Numbers that compare as the row does: for each element, whether it is a NaN
// and then its parts. Last, a number that sets it apart if it equals no row.
std::vector<Number> KeyOf(const UniqueArgs& args, const uint8_t* at,
                          int64_t row) {
  const bool is_complex = args.ordering == Ordering::kComplex;
  const int width = is_complex ? args.width / 2 : args.width;
  std::vector<Number> key;
  bool has_nan = false;
  for (int64_t i = 0; i < args.columns; ++i, at += args.width) {
    const Number real = Read(at, args.ordering, width);
    const Number imag = is_complex ? Read(at + width, args.ordering, width) : 0;
    const bool is_nan = std::isnan(real) || std::isnan(imag);
    key.insert(key.end(),
               {is_nan ? Number{1} : 0, is_nan ? 0 : real, is_nan ? 0 : imag});
    has_nan |= is_nan;
  }
  key.push_back(has_nan && !args.equal_nan ? static_cast<Number>(row) : 0);
  return key;
}

// The rows of each group of one matrix, in the order of the result.
std::vector<std::vector<int64_t>> PlainGroups(const UniqueArgs& args,
                                              const uint8_t* matrix) {
  std::map<std::vector<Number>, std::vector<int64_t>> by_key;
  for (int64_t row = 0; row < args.rows; ++row) {
    by_key[KeyOf(args, matrix + row * args.columns * args.width, row)]
        .push_back(row);
  }
  std::vector<std::vector<int64_t>> groups;
  groups.reserve(by_key.size());
  for (const auto& [key, rows] : by_key) groups.push_back(rows);
  if (!args.sorted) std::sort(groups.begin(), groups.end());
  return groups;
}

void Compare(Case& c, UniqueArgs args, const cpu::Workers& workers) {
  const int64_t size = c.Below(args.rows + 2);
  const int64_t row_bytes = args.columns * args.width;
  const Buffer inverse(args.batch * args.rows * 8, 0);
  const Buffer count(args.batch * 8, 0);
  const Buffer indices(args.batch * size * 8, 0);
  const Buffer counts(args.batch * size * 8, 0);
  const Buffer values(args.batch * size * row_bytes, 0);
  args.inverse = inverse.as<int64_t>();
  args.count = count.as<int64_t>();
  const UniqueGroups out = {size, indices.as<int64_t>(), counts.as<int64_t>(),
                            values.data()};
  cpu::Unique(args, [&](int64_t) { return out; }, workers);

  const std::vector<uint8_t> zeros(row_bytes);
  for (int64_t b = 0; b < args.batch; ++b) {
    const auto* matrix =
        static_cast<const uint8_t*>(args.data) + b * args.rows * row_bytes;
    auto groups = PlainGroups(args, matrix);
    const auto found = static_cast<int64_t>(groups.size());
    c.Expect(args.count[b] == found, "the count");
    groups.resize(std::max(found, size));
    for (int64_t rank = 0; rank < std::max(found, size); ++rank) {
      const std::vector<int64_t>& rows = groups[rank];
      for (const int64_t row : rows) {
        c.Expect(args.inverse[b * args.rows + row] == (rank < size ? rank : -1),
                 "the inverse");
      }
      if (rank >= size) continue;
      const int64_t at = b * size + rank;
      c.Expect(out.indices[at] == (rows.empty() ? -1 : rows[0]), "an index");
      c.Expect(out.counts[at] == static_cast<int64_t>(rows.size()), "a count");
      const uint8_t* value =
          rows.empty() ? zeros.data() : matrix + rows[0] * row_bytes;
      c.Expect(
          std::equal(value, value + row_bytes, values.data() + at * row_bytes),
          "a value");
    }
  }
}

void CheckUnique(Case& c) {
  const auto ordering = static_cast<Ordering>(c.Below(6));
  const int widths[] = {
      1, c.OneOf({1, 2, 4, 8}), c.OneOf({1, 2, 4, 8}), c.OneOf({2, 4, 8}),
      2, c.OneOf({8, 16})};
  UniqueArgs args = {1 + c.Below(3),
                     0,
                     c.OneOf<int64_t>({0, 1, 1, 3, 9, 70}),
                     widths[static_cast<int>(ordering)],
                     ordering,
                     c.Below(2) == 0,
                     c.Below(2) == 0};
  args.rows = c.Below(c.max_size() / 16 / (args.columns + 1));
  const Buffer data = c.Mask(args.batch * args.rows * args.columns * args.width,
                             c.PercentTrue());
  const Buffer aligned(data.size(), 0);
  aligned.CopyFrom(data);
  if (c.Below(2) == 0) {  // Small numbers, whose rows may fit in a word.
    for (int64_t i = 0; i < data.size(); ++i) {
      aligned.data()[i] &= i % args.width == 0 ? 3 : 0;
    }
  }
  args.data = aligned.data();
  Compare(c, args, c.workers());
}

// Enough rows to leave the cache: with few groups or many, evenly or with most
// rows in one group, and with keys that one outlier squeezes into one bucket.
void CheckManyRows(Case& c) {
  if (!c.IsOneIn(25)) return;
  UniqueArgs args = {1,
                     70'000 + c.Below(90'000),
                     c.OneOf<int64_t>({1, 1, 3}),
                     4,
                     c.OneOf({Ordering::kFloat, Ordering::kSigned}),
                     c.Below(2) == 0,
                     c.Below(2) == 0};
  const auto distinct = c.OneOf<int64_t>({100, 30'000, 1 << 24, 1 << 24});
  const int percent_alike = c.OneOf({0, 0, 60});
  const uint32_t spread = c.OneOf({1U, 0x9e37'79b9U});
  const Buffer data(args.rows * args.columns * 4, 0);
  for (int64_t row = 0; row < args.rows; ++row) {
    const int64_t value = c.Below(100) < percent_alike ? 7 : c.Below(distinct);
    std::fill_n(data.as<uint32_t>() + row * args.columns, args.columns,
                static_cast<uint32_t>(value) * spread);
  }
  data.as<uint32_t>()[c.Below(args.rows)] = 0x7fff'ffff;
  args.data = data.data();
  Compare(c, args, c.workers());
}

// Rows 0, 1, 0, 1 and so on, whose first hashes all collide.
class CollidingRows : public cpu::Rows {
 public:
  bool has_one_key() const override { return false; }
  bool may_have_nan() const override { return false; }
  bool HasNan(int64_t /*row*/) const override { return false; }
  void Hash(int64_t begin, int64_t end, const cpu::Hasher& hasher,
            uint64_t* out) const override {
    const bool is_first =
        hasher.start() == cpu::Hasher::OfThisProcess().start();
    for (int64_t row = begin; row < end; ++row)
      out[row] = is_first ? 0 : row % 2;
  }
  bool AreEqual(int64_t begin, const int64_t* others,
                int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) {
      if ((begin + i) % 2 != others[i] % 2) return false;
    }
    return true;
  }
  // Only a sort needs these.
  void FirstKeys(int64_t, int64_t, uint64_t*) const override { std::abort(); }
  void SetKeys(Place, const int64_t*, cpu::Keyed*, int64_t) const override {
    std::abort();
  }
  std::optional<Place> After(Place, uint64_t) const override { std::abort(); }
};

void CheckCollidingHashes(Case& c) {
  if (!c.is_first()) return;
  std::vector<int64_t> inverse(5);
  std::vector<int64_t> indices(2);
  std::vector<int64_t> counts(2);
  const auto groups_for = [&](int64_t count) {
    c.Expect(count == 2, "the count after a collision");
    return UniqueGroups{2, indices.data(), counts.data()};
  };
  cpu::SolveByHashing(
      {CollidingRows(), 5, false, false, inverse.data(), groups_for}, 16, {});
  c.Expect(inverse == std::vector<int64_t>{0, 1, 0, 1, 0} &&
               counts == std::vector<int64_t>{3, 2},
           "the groups after a collision");
}

// It must run before anything hashes, because a child inherits a drawn seed.
void CheckHashSeed(Case& c) {
  if (!c.is_first()) return;
  std::array<int, 2> ends{};
  c.Expect(pipe(ends.data()) == 0, "a pipe");
  const pid_t child = fork();
  const uint64_t own = cpu::Hasher::OfThisProcess().OfWord(0);
  if (child == 0) _exit(write(ends[1], &own, sizeof(own)) < 0 ? 1 : 0);
  close(ends[1]);
  uint64_t other = own;
  c.Expect(read(ends[0], &other, sizeof(other)) == sizeof(other), "a read");
  close(ends[0]);
  waitpid(child, nullptr, 0);
  c.Expect(own != other, "the seed of the hash");
}

const Checks kChecks = {CheckHashSeed, CheckUnique, CheckManyRows,
                        CheckCollidingHashes};

}  // namespace
}  // namespace tf_where::testing
