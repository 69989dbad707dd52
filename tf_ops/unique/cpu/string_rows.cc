#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "tf_ops/unique/cpu/partition.h"
#include "tf_ops/unique/cpu/rows.h"

namespace tf_where::cpu {
namespace {

// A key holds this many bytes of a string, padded with zeros. Its last byte
// says how many were left, up to one more than fit. So a string sorts before
// those that it is a prefix of, even if they go on with a zero.
constexpr uint64_t kKeyBytes = 7;

class StringRows final : public Rows {
 public:
  StringRows(const std::string_view* data, int64_t columns)
      : columns_(columns), data_(data) {}

  bool has_one_key() const override { return false; }
  bool may_have_nan() const override { return false; }
  bool HasNan(int64_t /*row*/) const override { return false; }

  void Hash(int64_t begin, int64_t end, const Hasher& hasher,
            uint64_t* out) const override {
    for (int64_t row = begin; row < end; ++row) {
      uint64_t hash = hasher.start();
      for (const auto* each = Row(row); each != Row(row + 1); ++each) {
        hash = hasher.Mix(hash, *each);
      }
      out[row] = Scramble(hash);
    }
  }

  void FirstKeys(int64_t begin, int64_t end, uint64_t* out) const override {
    for (int64_t row = begin; row < end; ++row) out[row] = Key(*Row(row), 0);
  }

  bool AreEqual(int64_t begin, const int64_t* others,
                int64_t count) const override {
    for (int64_t i = 0; i < count; ++i) __builtin_prefetch(Row(others[i]));
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(Row(others[i])->data());
    }
    for (int64_t i = 0, row = begin; i < count; ++i, ++row) {
      if (others[i] != row &&
          !std::equal(Row(row), Row(row + 1), Row(others[i]))) {
        return false;
      }
    }
    return true;
  }

  void SetKeys(Place place, const int64_t* row_of, Keyed* entries,
               int64_t count) const override {
    const auto text = [&](int64_t i) -> const std::string_view& {
      return Row(row_of[entries[std::min(i, count - 1)].id])[place.column];
    };
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(&text(i + kLookAhead));
      __builtin_prefetch(text(i + kLookAhead / 2).data() + place.offset);
      entries[i].key = Key(text(i), place.offset);
    }
  }

  std::optional<Place> After(Place place, uint64_t key) const override {
    if (static_cast<uint8_t>(key) > kKeyBytes) {
      return Place{place.column, place.offset + int64_t{kKeyBytes}};
    }
    if (place.column + 1 == columns_) return std::nullopt;
    return Place{place.column + 1};
  }

 private:
  static uint64_t Key(std::string_view text, int64_t offset) {
    text.remove_prefix(offset);
    uint64_t key = std::min<uint64_t>(text.size(), kKeyBytes + 1);
    for (size_t i = 0; i < std::min<size_t>(text.size(), kKeyBytes); ++i) {
      key |= uint64_t{static_cast<uint8_t>(text[i])} << 8 * (kKeyBytes - i);
    }
    return key;
  }

  const std::string_view* Row(int64_t row) const {
    return data_ + row * columns_;
  }

  int64_t columns_;
  const std::string_view* data_;
};

}  // namespace

std::unique_ptr<Rows> RowsOfStrings(const UniqueArgs& args, int64_t matrix) {
  return std::make_unique<StringRows>(
      static_cast<const std::string_view*>(args.data) +
          matrix * args.rows * args.columns,
      args.columns);
}

}  // namespace tf_where::cpu
