// The product's loops for codes that meet floats. A block is decoded while it
// is packed, and few rows decode in registers, so no kernel of floats is made.

#include <algorithm>
#include <cstdint>

#include "tf_ops/rows/cpu/matmul_loops.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/codes_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/rows/cpu/in_place-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = kLanesOf<float>;
constexpr int64_t kTwice = 2 * kLanes;
static_assert(kCodeStep % kTwice == 0);

struct Two {
  Vector first;
  Vector second;
};

// `at`, or if fewer values are left there than `rest` holds, a padded copy.
template <typename T, size_t kSize>
HWY_INLINE const T* Whole(const T* at, int64_t left, T (&rest)[kSize]) {
  if (HWY_LIKELY(left >= int64_t{kSize})) return at;
  std::fill_n(rest, kSize, T{0});
  std::copy_n(at, std::max<int64_t>(left, 0), rest);
  return rest;
}

// Reads codes as unsigned ones. A signed code has its highest bit flipped,
// which adds half of its range to it, and so that is added to the zeros too.
class Reader {
 public:
  explicit HWY_INLINE Reader(const Codes& codes)
      : zero_flip_(codes.is_signed ? 0x80 : 0),
        flip_(codes.is_signed && codes.pairs != Pairs::kNone ? 0x88
                                                             : zero_flip_),
        offset_(codes.pairs == Pairs::kNone ? zero_flip_ : flip_ & 0xF) {}

  HWY_INLINE Vector Bytes(const uint8_t* at) const {
    return hn::ConvertTo(Floats(), Load(at, flip_));
  }

  // The second is 16 times the high code.
  HWY_INLINE Two Halves(const uint8_t* at) const {
    const auto bytes = Load(at, flip_);
    return {hn::ConvertTo(Floats(), hn::And(bytes, hn::Set(Ints(), 0x0F))),
            hn::ConvertTo(Floats(), hn::And(bytes, hn::Set(Ints(), 0xF0)))};
  }

  // The zeros of some columns, of which `left` exist.
  HWY_INLINE Vector Zeros(const Codes& codes, int64_t i, int64_t left) const {
    const auto shift = hn::Set(Ints(), offset_ - zero_flip_);
    if (codes.zeros == nullptr)
      return hn::Set(Floats(), static_cast<float>(offset_));
    uint8_t rest[kLanes];
    const auto zeros = Load(Whole(codes.zeros + i, left, rest), zero_flip_);
    return hn::ConvertTo(Floats(), hn::Add(zeros, shift));
  }

  HWY_INLINE float Zero(const Codes& codes, int64_t i) const {
    const int32_t own =
        codes.zeros == nullptr ? 0 : (codes.zeros[i] ^ zero_flip_) - zero_flip_;
    return static_cast<float>(own + offset_);
  }

 private:
  using Ints = hn::RebindToSigned<Floats>;

  static HWY_INLINE hn::Vec<Ints> Load(const uint8_t* at, int32_t flip) {
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), at);
    return hn::Xor(hn::PromoteTo(Ints(), bytes), hn::Set(Ints(), flip));
  }

  int32_t zero_flip_;
  int32_t flip_;
  int32_t offset_;
};

HWY_INLINE Vector Sixteenth(Vector v) {
  return hn::Mul(v, hn::Set(Floats(), 1.0F / 16));
}

// From the halves of bytes that are pairs of columns, those columns in order.
HWY_INLINE Two InOrder(Two halves) {
  const Vector high = Sixteenth(halves.second);
  return {hn::InterleaveWholeLower(Floats(), halves.first, high),
          hn::InterleaveWholeUpper(Floats(), halves.first, high)};
}

HWY_INLINE Vector Scales(const Codes& codes, int64_t i, int64_t left) {
  float rest[kLanes];
  return hn::LoadU(Floats(), Whole(codes.scales + i, left, rest));
}

// Calls `put(j, weights)` for each vector of some columns of a stored row, and
// perhaps for one more. `column` is a multiple of two vectors.
template <Pairs kPairs, typename Put>
HWY_INLINE void DecodeRow(const Weights& b, int64_t row, int64_t column,
                          int64_t columns, const Put& put) {
  constexpr int64_t kRowsAhead = 16;
  const Floats d;
  const Codes codes = *b.codes;
  const Reader reader(codes);
  const uint8_t* from = b.At(row, column);
  const int64_t bytes = b.Bytes(columns);
  const int64_t ahead = kRowsAhead * b.pitch;
  const auto each_vector = [&](const auto& zero_and_scale) HWY_ATTR {
    constexpr int64_t kBytes = kPairs == Pairs::kOfColumns ? kLanes : kTwice;
    for (int64_t j = 0, i = 0; j < columns; j += kTwice, i += kBytes) {
      PrefetchAhead<Cache::kSecond>(from + i, ahead);
      uint8_t rest[kBytes];
      const uint8_t* at = Whole(from + i, bytes - i, rest);
      const auto one = [&](const uint8_t* own) HWY_ATTR {
        if (kPairs == Pairs::kNone) return reader.Bytes(own);
        const Two halves = reader.Halves(own);
        return row % 2 == 0 ? halves.first : Sixteenth(halves.second);
      };
      const Two values = kPairs == Pairs::kOfColumns
                             ? InOrder(reader.Halves(at))
                             : Two{one(at), one(at + kBytes / 2)};
      Unrolled<2>([&](int64_t v) HWY_ATTR {
        const auto [zero, scale] = zero_and_scale(j + v * kLanes);
        put(j + v * kLanes,
            hn::Mul(hn::Sub(v == 0 ? values.first : values.second, zero),
                    scale));
      });
    }
  };
  if (!codes.groups_columns) {
    const int64_t first = codes.GroupOf(row) * codes.pitch + column;
    return each_vector([&](int64_t j) HWY_ATTR {
      return Two{reader.Zeros(codes, first + j, columns - j),
                 Scales(codes, first + j, columns - j)};
    });
  }
  const bool shares = codes.run > 0 && codes.run % kLanes == 0;
  Two current = {hn::Zero(d), hn::Zero(d)};
  int64_t valid_until = 0;
  each_vector([&](int64_t j) HWY_ATTR {
    if (HWY_LIKELY(j < valid_until || j >= columns)) return current;
    if (shares) {
      const int64_t group = codes.GroupOf(column + j);
      const int64_t i = row * codes.pitch + group;
      valid_until = (group + 1) * codes.run - column;
      return current = {hn::Set(d, reader.Zero(codes, i)),
                        hn::Set(d, codes.scales[i])};
    }
    float zeros[kLanes] = {};
    float scales[kLanes] = {};
    for (int64_t lane = 0; lane < std::min(kLanes, columns - j); ++lane) {
      const auto group =
          static_cast<int64_t>(codes.group_of[column + j + lane]);
      zeros[lane] = reader.Zero(codes, row * codes.pitch + group);
      scales[lane] = codes.scales[row * codes.pitch + group];
    }
    return Two{hn::LoadU(d, zeros), hn::LoadU(d, scales)};
  });
}

template <Pairs kPairs>
HWY_FLATTEN void PackCodes(const Weights& b, const Block& block,
                           Panels<float> panels) {
  constexpr uint64_t kWidth = kTileColumns<float>;
  for (int64_t k = 0; k < block.inner; ++k) {
    float* to = panels.data + k * kWidth;
    DecodeRow<kPairs>(b, block.row + k, block.column, block.columns,
                      [&](uint64_t j, Vector weights) HWY_ATTR {
                        hn::StoreU(
                            weights, Floats(),
                            to + j / kWidth * panels.distance + j % kWidth);
                      });
  }
}

template <Pairs kPairs>
HWY_FLATTEN void PackTransposedCodes(const Weights& b, const Block& block,
                                     Panels<float> panels) {
  constexpr int64_t kWidth = kTileColumns<float>;
  alignas(kCacheLine) float decoded[kLanes][kBlockInner];
  for (int64_t j = 0; j < block.columns; j += kLanes) {
    const int64_t count = std::min(kLanes, block.columns - j);
    for (int64_t i = 0; i < count; ++i) {
      DecodeRow<kPairs>(b, block.column + j + i, block.row, block.inner,
                        [&](int64_t k, Vector weights) HWY_ATTR {
                          hn::Store(weights, Floats(), decoded[i] + k);
                        });
    }
    PackTransposed<Widening<float, float>>(
        Rows{decoded, FloatType::kFloat32, kBlockInner},
        {0, block.inner, 0, count},
        {panels.data + j / kWidth * panels.distance + j % kWidth, 0});
  }
}

// How many rows of a share each decoded vector.
constexpr int64_t kStripRows = kTileRows == 12 ? 4 : 2;

// Adds the product with some rows of one group. It sums the bare codes, and
// applies the group's zeros and scales once, to the sums.
template <size_t kRows, Pairs kPairs>
HWY_NOINLINE HWY_FLATTEN void StreamGroup(const Weights& b,
                                          const FewRows<float>& p) {
  constexpr int64_t kBytes = kPairs == Pairs::kNone ? kTwice : kLanes;
  const Floats d;
  const Codes codes = *b.codes;
  const Reader reader(codes);
  const int64_t steps = CeilDiv(p.columns, kTwice);
  const int64_t pitch = b.pitch;
  const int64_t lead = std::max(kStreamRows * pitch, 2 * kPrefetchBytes);
  Two partial[kStreamColumns / kTwice][kRows];
  std::fill_n(partial[0], steps * kRows, Two{hn::Zero(d), hn::Zero(d)});
  float totals[kRows] = {};
  for (int64_t first = 0; first < p.inner; first += kStreamRows) {
    // Rows past the group's end repeat its last, and are multiplied by 0.
    float a[kStreamRows][kRows] = {};
    const uint8_t* from[kStreamRows];
    for (int64_t k = 0; k < kStreamRows; ++k) {
      from[k] = b.At(p.row + std::min(first + k, p.inner - 1), p.column);
      for (int64_t i = 0; i < int64_t{kRows} && first + k < p.inner; ++i)
        a[k][i] = p.a.Row(i)[p.row + first + k];
    }
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      totals[i] += ((a[0][i] + a[1][i]) + (a[2][i] + a[3][i])) +
                   ((a[4][i] + a[5][i]) + (a[6][i] + a[7][i]));
    });
    const bool is_dense = steps * kBytes >= pitch;
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t at = step * kBytes;
      // Whole rows are fetched in the order of the memory.
      if (is_dense) {
        for (int64_t i = 0; i < kBytes * kStreamRows; i += kCacheLine)
          PrefetchAhead<Cache::kSecond>(from[0], lead + at * kStreamRows + i);
      } else if (at % kCacheLine == 0) {
        for (const uint8_t* each : from)
          PrefetchAhead<Cache::kSecond>(each, kStreamRows * pitch + at);
      }
      Two sums[kRows];
      Unrolled<kRows>([&](int64_t i) HWY_ATTR { sums[i] = partial[step][i]; });
      Unrolled<kStreamRows>([&](int64_t k) HWY_ATTR {
        const Two right = kPairs == Pairs::kNone
                              ? Two{reader.Bytes(from[k] + at),
                                    reader.Bytes(from[k] + at + kBytes / 2)}
                              : reader.Halves(from[k] + at);
        Unrolled<kRows>([&](int64_t i) HWY_ATTR {
          const Vector left = hn::Set(d, a[k][i]);
          sums[i] = {hn::MulAdd(left, right.first, sums[i].first),
                     hn::MulAdd(left, right.second, sums[i].second)};
        });
      });
      Unrolled<kRows>([&](int64_t i) HWY_ATTR { partial[step][i] = sums[i]; });
    }
  }
  const int64_t first = codes.GroupOf(p.row) * codes.pitch + p.column;
  for (int64_t step = 0; step < steps; ++step) {
    Unrolled<2>([&](int64_t v) HWY_ATTR {
      const int64_t j = step * kTwice + v * kLanes;
      const Vector zeros = reader.Zeros(codes, first + j, p.columns - j);
      const Vector scales = Scales(codes, first + j, p.columns - j);
      Unrolled<kRows>([&](int64_t i) HWY_ATTR {
        const Two both = kPairs == Pairs::kNone ? partial[step][i]
                                                : InOrder(partial[step][i]);
        const Vector sum = hn::NegMulAdd(zeros, hn::Set(d, totals[i]),
                                         v == 0 ? both.first : both.second);
        float* to = p.sums.Row(i) + j;
        hn::StoreU(hn::MulAdd(sum, scales, hn::LoadU(d, to)), d, to);
      });
    });
  }
}

// The dot products of a strip with the stored row of bytes at `column`, and
// with the next. Where a byte is a pair of rows, those are four columns.
template <size_t kRows, Pairs kPairs>
HWY_NOINLINE HWY_FLATTEN void DotCodes(const Weights& b,
                                       const FewRows<float>& p) {
  constexpr bool kIsDown = kPairs == Pairs::kOfRows;
  constexpr int64_t kStep = kIsDown ? kLanes : kTwice;
  constexpr int64_t kBytes = kPairs == Pairs::kNone ? kTwice : kLanes;
  constexpr int64_t kStored = 2;
  const Floats d;
  const Codes codes = *b.codes;
  const Reader reader(codes);
  // The column of each half of each stored row.
  int64_t columns[kStored][2];
  const uint8_t* from[kStored];
  Two sums[kRows][kStored];
  Unrolled<kStored>([&](int64_t j) HWY_ATTR {
    for (int64_t half = 0; half < 2; ++half) {
      columns[j][half] =
          p.column + std::min(kIsDown ? 2 * j + half : j, p.columns - 1);
    }
    from[j] = b.At(columns[j][0]);
    Unrolled<kRows>([&](int64_t i)
                        HWY_ATTR { sums[i][j] = {hn::Zero(d), hn::Zero(d)}; });
  });
  const int64_t pitch = b.pitch;
  const int64_t lead = std::max(kStored * pitch, 2 * kPrefetchBytes);
  for (int64_t k = 0, at = 0, group = 0; k < p.inner; ++group) {
    Two zeros[kStored];
    Two scales[kStored];
    Unrolled<kStored>([&](int64_t j) HWY_ATTR {
      const int64_t low = columns[j][0] * codes.pitch + group;
      const int64_t high = kIsDown ? columns[j][1] * codes.pitch + group : low;
      constexpr float kHigh = kPairs == Pairs::kNone ? 1 : 16;
      const float scale[] = {codes.scales[low], codes.scales[high]};
      scales[j] = {hn::Set(d, scale[0]), hn::Set(d, scale[1] * (1 / kHigh))};
      zeros[j] = {hn::Set(d, reader.Zero(codes, low) * scale[0]),
                  hn::Set(d, reader.Zero(codes, high) * scale[1])};
    });
    const auto add = [&](const uint8_t* const* bytes, int64_t offset) HWY_ATTR {
      Two right[kStored];
      Unrolled<kStored>([&](int64_t j) HWY_ATTR {
        const uint8_t* own = bytes[j] + offset;
        const Two values =
            kPairs == Pairs::kNone
                ? Two{reader.Bytes(own), reader.Bytes(own + kBytes / 2)}
                : reader.Halves(own);
        right[j] = {
            hn::MulSub(values.first, scales[j].first, zeros[j].first),
            hn::MulSub(values.second, scales[j].second, zeros[j].second)};
      });
      Unrolled<kRows>([&](int64_t i) HWY_ATTR {
        const float* a = p.a.Row(i) + k;
        Two left = {hn::LoadU(d, a), hn::LoadU(d, a + kStep - kLanes)};
        if (kPairs == Pairs::kOfColumns) {
          left = {hn::ConcatEven(d, left.second, left.first),
                  hn::ConcatOdd(d, left.second, left.first)};
        }
        Unrolled<kStored>([&](int64_t j) HWY_ATTR {
          sums[i][j] = {
              hn::MulAdd(left.first, right[j].first, sums[i][j].first),
              hn::MulAdd(left.second, right[j].second, sums[i][j].second)};
        });
      });
    };
    const int64_t end = std::min(p.inner, k + codes.run);
    for (; k + kStep <= end; k += kStep, at += kBytes) {
      PrefetchAhead<Cache::kSecond>(from[0], lead + kStored * at);
      add(from, at);
    }
    if (k == end) continue;
    uint8_t rest[kStored][kBytes];
    const uint8_t* const last[] = {Whole(from[0] + at, pitch - at, rest[0]),
                                   Whole(from[1] + at, pitch - at, rest[1])};
    add(last, 0);
    break;
  }
  Unrolled<kRows>([&](int64_t i) HWY_ATTR {
    Unrolled<kStored>([&](int64_t j) HWY_ATTR {
      const auto [first, second] = sums[i][j];
      const auto put = [&](int64_t column, Vector sum) HWY_ATTR {
        if (column < p.columns) p.sums.Row(i)[column] = hn::ReduceSum(d, sum);
      };
      put(kIsDown ? 2 * j : j, kIsDown ? first : hn::Add(first, second));
      if (kIsDown) put(2 * j + 1, second);
    });
  });
}

// Calls `run(rows, strip)`, where `rows` is the strip's height as a constant.
template <typename Run>
HWY_INLINE void ForEachStrip(FewRows<float> p, const Run& run) {
  const auto take = [&](auto rows) HWY_ATTR {
    for (constexpr int64_t kRows = decltype(rows)::value; p.rows >= kRows;
         p.rows -= kRows) {
      run(rows, p);
      p.a = p.a.From(kRows);
      p.sums = p.sums.From(kRows);
    }
  };
  take(std::integral_constant<size_t, kStripRows>());
  take(std::integral_constant<size_t, 2>());
  take(std::integral_constant<size_t, 1>());
}

template <Pairs kPairs>
void StreamCodes(const Weights& b, const FewRows<float>& p) {
  // So that other strips find the rows in the cache, and bare sums stay short.
  constexpr int64_t kMostRows = 256;
  const int64_t run = b.codes->run;
  for (FewRows<float> part = p; part.row < p.row + p.inner;
       part.row += part.inner) {
    part.inner =
        std::min({kMostRows, run - part.row % run, p.row + p.inner - part.row});
    ForEachStrip(part, [&](auto rows, const FewRows<float>& strip) HWY_ATTR {
      StreamGroup<decltype(rows)::value, kPairs>(b, strip);
    });
  }
}

template <Pairs kPairs>
void DotsOfCodes(const Weights& b, const FewRows<float>& p) {
  constexpr int64_t kColumns = kPairs == Pairs::kOfRows ? 4 : 2;
  for (FewRows<float> part = p; part.columns > 0; part.columns -= kColumns) {
    ForEachStrip(part, [&](auto rows, const FewRows<float>& strip) HWY_ATTR {
      DotCodes<decltype(rows)::value, kPairs>(b, strip);
    });
    part.column += kColumns;
    part.sums.data += kColumns;
  }
}

template <Pairs kPairs>
void SetLoops(const Codes& codes, MatmulLoops<float>& loops) {
  const bool is_regular = codes.run > 0;
  loops.stream_step = kTwice;
  loops.pack = PackCodes<kPairs>;
  loops.pack_transposed = PackTransposedCodes<kPairs>;
  // Both need groups along the inner dimension.
  loops.stream = loops.dots = nullptr;
  if constexpr (kPairs != Pairs::kOfRows) {
    if (is_regular && !codes.groups_columns) loops.stream = StreamCodes<kPairs>;
  }
  if (is_regular && codes.groups_columns && codes.run % kCodeStep == 0)
    loops.dots = DotsOfCodes<kPairs>;
}

MatmulLoops<float> FindCodeLoops(const Codes& codes) {
  // In the order of Pairs.
  constexpr decltype(&SetLoops<Pairs::kNone>) kSetters[] = {
      SetLoops<Pairs::kNone>, SetLoops<Pairs::kOfRows>,
      SetLoops<Pairs::kOfColumns>};
  MatmulLoops<float> loops = ChooseFloatLoops<float>(FloatType::kFloat32);
  kSetters[static_cast<int>(codes.pairs)](codes, loops);
  return loops;
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

MatmulLoops<float> ChooseCodeLoops(const Codes& codes) {
  return TF_WHERE_CHOOSE_SIMD(FindCodeLoops)(codes);
}

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
