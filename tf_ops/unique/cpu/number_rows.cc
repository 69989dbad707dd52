#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"
#include "tf_ops/unique/cpu/packing.h"
#include "tf_ops/unique/cpu/partition.h"
#include "tf_ops/unique/cpu/rows.h"

namespace tf_where::cpu {
namespace {

// For eight bytes or more. On a short row, a call of memcmp costs more than the
// comparison.
bool SameBytes(const void* a, const void* b, int64_t bytes) {
  if (bytes > int64_t{2} * kCacheLine) return std::memcmp(a, b, bytes) == 0;
  const auto difference = [=](int64_t at) {
    uint64_t words[2];
    std::memcpy(&words[0], static_cast<const char*>(a) + at, 8);
    std::memcpy(&words[1], static_cast<const char*>(b) + at, 8);
    return words[0] ^ words[1];
  };
  uint64_t any = difference(bytes - 8);
  for (int64_t at = 0; at < bytes - 8; at += 8) any |= difference(at);
  return any == 0;
}

// Numbers, as unsigned words W. A complex number is two of them.
template <typename W, Ordering kOrdering>
class NumberRows : public Rows {
 public:
  NumberRows(const W* data, int64_t words) : words_(words), data_(data) {}

  bool has_one_key() const final { return words_ <= kPerKey; }
  bool may_have_nan() const final { return kIsFloat; }

  bool HasNan(int64_t row) const final {
    return kIsFloat && std::any_of(Row(row), Row(row + 1), IsNan);
  }

  void Hash(int64_t begin, int64_t end, const Hasher& hasher,
            uint64_t* out) const final {
    const Hasher own = hasher;  // No store can change a local copy.
    if (has_one_key()) {
      // In blocks, so that the keys are still in the L1 cache.
      constexpr int64_t kBlock = 512;
      for (int64_t first = begin; first < end; first += kBlock) {
        const int64_t last = std::min(first + kBlock, end);
        FirstKeys(first, last, out);
        own.OfEachWord(out + first, last - first);
      }
    } else if (words_ <= 2 * kPerKey) {
      for (int64_t i = begin; i < end; ++i) {
        out[i] = Scramble(own.Mix(own.start(), Key(i, 0), Key(i, kPerKey)));
      }
    } else {
      for (int64_t i = begin; i < end; ++i) out[i] = HashOfLongRow(own, Row(i));
    }
  }

  void FirstKeys(int64_t begin, int64_t end, uint64_t* out) const final {
    const W* data = data_;
    if (kOrdering != Ordering::kComplex && words_ == 1) {  // It vectorizes.
      for (int64_t i = begin; i < end; ++i) out[i] = Ordered(data, i);
    } else {
      for (int64_t i = begin; i < end; ++i) out[i] = Key(i, 0);
    }
  }

  bool AreEqual(int64_t begin, const int64_t* others,
                int64_t count) const final {
    for (int64_t i = 0; i < count; ++i) __builtin_prefetch(Row(others[i]));
    for (int64_t i = 0; i < count; ++i) {
      if (others[i] != begin + i && !IsEqual(Row(begin + i), Row(others[i]))) {
        return false;
      }
    }
    return true;
  }

  void SetKeys(Place place, const int64_t* row_of, Keyed* entries,
               int64_t count) const final {
    for (int64_t i = 0; i < count; ++i) {
      const Keyed& ahead = entries[std::min(i + kLookAhead, count - 1)];
      __builtin_prefetch(Row(row_of[ahead.id]) + place.column);
      entries[i].key = Key(row_of[entries[i].id], place.column);
    }
  }

  std::optional<Place> After(Place place, uint64_t /*key*/) const final {
    if (place.column + kPerKey >= words_) return std::nullopt;
    return Place{place.column + kPerKey};
  }

 private:
  static constexpr int64_t kPerKey = 8 / sizeof(W);
  static constexpr bool kIsFloat = kOrdering >= Ordering::kFloat;
  static constexpr W kSign = W{1} << (8 * sizeof(W) - 1);
  static constexpr W kMagnitude = kSign - 1;
  static constexpr W kInfinity =
      static_cast<W>(kOrdering == Ordering::kBFloat16 ? 0x7f80
                     : sizeof(W) == 2                 ? 0x7c00
                     : sizeof(W) == 4                 ? 0x7f80'0000
                                                      : 0x7ff0'0000'0000'0000);

  static bool IsNan(W bits) { return (bits & kMagnitude) > kInfinity; }

  // An integer that compares as word `i` does. All NaNs are one, and last.
  static W Ordered(const W* words, int64_t i) {
    const W bits = words[i];
    if (kOrdering == Ordering::kBool) return bits != 0 ? 1 : 0;
    if (kOrdering == Ordering::kUnsigned) return bits;
    if (kOrdering == Ordering::kSigned) return bits ^ kSign;
    const bool is_nan =
        IsNan(bits) || (kOrdering == Ordering::kComplex && IsNan(words[i ^ 1]));
    const W magnitude = bits & kMagnitude;
    const W negative = W{0} - (bits >> (8 * sizeof(W) - 1));
    const W key = kSign + ((magnitude ^ negative) - negative);
    return is_nan ? static_cast<W>(~W{0}) : key;
  }

  const W* Row(int64_t row) const { return data_ + row * words_; }

  uint64_t Key(int64_t row, int64_t first_word) const {
    const int64_t end = std::min(words_, first_word + kPerKey);
    uint64_t key = 0;
    for (int64_t i = first_word; i < end; ++i) {
      key = key << (8 * sizeof(W) % 64) | Ordered(Row(row), i);
    }
    return key;
  }

  bool IsEqual(const W* a, const W* b) const {
    if (!has_one_key() && SameBytes(a, b, words_ * sizeof(W))) return true;
    for (int64_t i = 0; i < words_; ++i) {
      if (Ordered(a, i) != Ordered(b, i)) return false;
    }
    return true;
  }

  // Two states take turns, so that neither waits for its last product.
  uint64_t HashOfLongRow(const Hasher& hasher, const W* row) const {
    constexpr int64_t kBlock = 256 / sizeof(W);
    constexpr int64_t kStep = 4 * kPerKey;
    uint64_t even = hasher.start();
    uint64_t odd = ~even;
    for (int64_t at = 0; at < words_; at += kBlock) {
      const int64_t count = std::min(kBlock, words_ - at);
      const W* in = row + at;
      W ordered[kBlock + kStep];
      // Integers are equal only if their bits are, so those hash as they lie.
      if (kIsFloat || kOrdering == Ordering::kBool || count % kStep != 0) {
        for (int64_t i = 0; i < count; ++i) ordered[i] = Ordered(in, i);
        std::fill_n(ordered + count, kStep, W{0});
        in = ordered;
      }
      for (int64_t i = 0; i < count; i += kStep) {
        uint64_t words[4];
        std::memcpy(words, in + i, sizeof(words));
        even = hasher.Mix(even, words[0], words[1]);
        odd = hasher.Mix(odd, words[2], words[3]);
      }
    }
    return Scramble(hasher.Mix(hasher.start(), even, odd));
  }

  int64_t words_;
  const W* data_;
};

class PackedRows : public NumberRows<uint64_t, Ordering::kUnsigned> {
 public:
  explicit PackedRows(Scratch<uint64_t> words)
      : NumberRows(words.data(), 1), words_(std::move(words)) {}

 private:
  Scratch<uint64_t> words_;
};

template <typename W, Ordering kOrdering>
std::unique_ptr<Rows> MakeRows(const UniqueArgs& args, int64_t matrix,
                               const Workers& workers) {
  constexpr bool kIsSigned = kOrdering == Ordering::kSigned;
  const int64_t words =
      args.columns * (kOrdering == Ordering::kComplex ? 2 : 1);
  const W* data = static_cast<const W*>(args.data) + matrix * args.rows * words;
  auto rows = std::make_unique<NumberRows<W, kOrdering>>(data, words);
  if constexpr (kIsSigned || kOrdering == Ordering::kUnsigned) {
    using T = std::conditional_t<kIsSigned, std::make_signed_t<W>, W>;
    if (rows->has_one_key()) return rows;
    if (auto packed = PackIntoWords(reinterpret_cast<const T*>(data), args.rows,
                                    words, workers)) {
      return std::make_unique<PackedRows>(std::move(*packed));
    }
  }
  return rows;
}

template <Ordering kOrdering>
auto* MakerOfWidth(int width) {
  return WithWidth(width,
                   [](auto w) { return &MakeRows<Word<w()>, kOrdering>; });
}

auto* ChooseMaker(Ordering ordering, int width) {
  switch (ordering) {
    case Ordering::kBool:
      return &MakeRows<uint8_t, Ordering::kBool>;
    case Ordering::kUnsigned:
      return MakerOfWidth<Ordering::kUnsigned>(width);
    case Ordering::kSigned:
      return MakerOfWidth<Ordering::kSigned>(width);
    case Ordering::kFloat:
      return MakerOfWidth<Ordering::kFloat>(width);
    case Ordering::kBFloat16:
      return &MakeRows<uint16_t, Ordering::kBFloat16>;
    default:
      return width == 8 ? &MakeRows<uint32_t, Ordering::kComplex>
                        : &MakeRows<uint64_t, Ordering::kComplex>;
  }
}

}  // namespace

std::unique_ptr<Rows> RowsOfNumbers(const UniqueArgs& args, int64_t matrix,
                                    const Workers& workers) {
  return ChooseMaker(args.ordering, args.width)(args, matrix, workers);
}

}  // namespace tf_where::cpu
