// The loops of MatmulLoops, for any decoder. A decoder turns stored values into
// vectors of words, and has these members:
//
//   Stored, Sum   the types of a stored value and of a sum
//   Math          the arithmetic, as in product-inl.h
//   Down(at, v)   fills the vectors `v` with a word for each column, from the
//                 rows at `at(0)`, `at(1)`, ...
//   Along(d, p)   words from the values that follow each other at `p`

// Highway includes this again for each target.
#if defined(TF_OPS_ROWS_CPU_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_ROWS_CPU_MATMUL_INL_H_
#undef TF_OPS_ROWS_CPU_MATMUL_INL_H_
#else
#define TF_OPS_ROWS_CPU_MATMUL_INL_H_
#endif

#include <algorithm>
#include <utility>

#include "tf_ops/common/cpu/product-inl.h"
#include "tf_ops/rows/cpu/matmul_loops.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

template <typename S>
constexpr int64_t kTileColumns = kTileVectors * kLanesOf<S>;

// The decoder of floats.
template <typename T, typename S>
struct Widening {
  using Stored = T;
  using Sum = S;
  using Math = FloatMath;

  template <typename At, typename V, size_t kCount>
  static HWY_INLINE void Down(const At& at, V (&words)[kCount]) {
    Unrolled<kCount>([&](int64_t j) HWY_ATTR {
      words[j] = LoadWidened(hn::DFromV<V>(), at(0) + j * kLanesOf<S>);
    });
  }
  template <typename D>
  static HWY_INLINE hn::Vec<D> Along(D d, const T* values) {
    return LoadWidened(d, values);
  }
};

template <typename Decoder, typename T = typename Decoder::Stored,
          typename S = typename Decoder::Sum>
HWY_FLATTEN void Pack(const Weights& b, const Block& block, Panels<S> panels) {
  // Each row's part is short and lies in another page, where the hardware would
  // not look.
  const int64_t ahead = std::max<int64_t>(
      8, 4 * kPrefetchBytes /
             std::max<int64_t>(b.Bytes(block.columns), kCacheLine));
  constexpr int64_t kPerWord = Decoder::Math::kPerWord;
  constexpr int64_t kWidth = kTileColumns<S>;
  const hn::ScalableTag<S> d;
  const auto [row, inner, column, columns] = block;
  if (inner == 0) return;
  const T* end = b.At<T>(row + inner - 1, column + columns);
  for (int64_t k = 0; k < inner; k += kPerWord) {
    const int64_t count = std::min(kPerWord, inner - k);
    const T* from[kPerWord];
    const T* later[kPerWord];
    for (int64_t i = 0; i < kPerWord; ++i) {
      from[i] = b.At<T>(row + std::min(k + i, inner - 1), column);
      later[i] = b.At<T>(row + std::min(k + i + ahead, inner - 1), column);
    }
    S* to = panels.data + k / kPerWord * kWidth;
    const auto copy = [&](const auto& rows, int64_t j) HWY_ATTR {
      hn::Vec<decltype(d)> words[kTileVectors];
      Decoder::Down([&](int64_t i) { return rows[i] + j; }, words);
      Unrolled<kTileVectors>([&](int64_t v) HWY_ATTR {
        hn::StoreU(words[v], d, to + v * kLanesOf<S>);
      });
    };
    // A panel's padding may hold any values, since its sums are never stored.
    const int64_t readable =
        count < kPerWord ? 0 : end - *std::max_element(from, from + kPerWord);
    const int64_t whole =
        count < kPerWord
            ? 0
            : std::max(readable / kWidth, columns / kWidth) * kWidth;
    int64_t j = 0;
    for (; j < std::min(whole, columns); j += kWidth, to += panels.distance) {
      Unrolled<kPerWord>([&](int64_t i) HWY_ATTR {
        for (size_t at = 0; at < kWidth * sizeof(T); at += kCacheLine)
          PrefetchAhead<Cache::kSecond>(later[i] + j, static_cast<int64_t>(at));
      });
      copy(from, j);
    }
    for (; j < columns; j += kWidth, to += panels.distance) {
      T rest[kPerWord][kWidth] = {};
      for (int64_t i = 0; i < count; ++i)
        std::copy_n(from[i] + j, std::min(kWidth, columns - j), rest[i]);
      copy(rest, 0);
    }
  }
}

// A vector whose blocks of 16 bytes come from different rows: each from the row
// that its first lane stands for.
template <typename Decoder, typename D, typename T>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const T* const* rows, int64_t k) {
  if constexpr (d.MaxBytes() == 16) {
    return Decoder::Along(d, rows[0] + k);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d,
                       LoadBlocks<Decoder>(half, rows + hn::MaxLanes(half), k),
                       LoadBlocks<Decoder>(half, rows, k));
  }
}

// From a row for each lane, writes one block's length of rows of a panel.
template <typename Decoder, typename T, typename S>
HWY_INLINE void TransposeBlocks(const T* const* rows, int64_t k, S* to) {
  const hn::ScalableTag<S> d;
  const hn::Repartition<uint64_t, decltype(d)> pairs;
  const auto store = [&](auto v, int64_t row) HWY_ATTR {
    hn::StoreU(hn::BitCast(d, v), d, to + row * kTileColumns<S>);
  };
  const auto a = LoadBlocks<Decoder>(d, rows, k);
  const auto b = LoadBlocks<Decoder>(d, rows + 1, k);
  const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(d, a, b));
  const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(d, a, b));
  if constexpr (sizeof(S) == 8) {
    store(ab_low, 0);
    store(ab_high, 1);
  } else {
    const auto c = LoadBlocks<Decoder>(d, rows + 2, k);
    const auto e = LoadBlocks<Decoder>(d, rows + 3, k);
    const auto ce_low = hn::BitCast(pairs, hn::InterleaveLower(d, c, e));
    const auto ce_high = hn::BitCast(pairs, hn::InterleaveUpper(d, c, e));
    store(hn::InterleaveLower(pairs, ab_low, ce_low), 0);
    store(hn::InterleaveUpper(pairs, ab_low, ce_low), 1);
    store(hn::InterleaveLower(pairs, ab_high, ce_high), 2);
    store(hn::InterleaveUpper(pairs, ab_high, ce_high), 3);
  }
}

template <typename Decoder, typename T = typename Decoder::Stored,
          typename S = typename Decoder::Sum>
HWY_FLATTEN void PackTransposed(const Weights& b, const Block& block,
                                Panels<S> panels) {
  constexpr int64_t kPerWord = Decoder::Math::kPerWord;
  constexpr int64_t kLanes = kLanesOf<S>;
  constexpr int64_t kWidth = kTileColumns<S>;
  constexpr int64_t kBlock = 16 / sizeof(S) * kPerWord;
  const int64_t inner = block.inner;
  const int64_t ahead = kLanes * b.pitch;
  for (int64_t j = 0; j < block.columns; j += kLanes) {
    // Lanes past the last column repeat it. Their sums are never stored.
    const T* from[kLanes];
    for (int64_t i = 0; i < kLanes; ++i)
      from[i] =
          b.At<T>(block.column + std::min(j + i, block.columns - 1), block.row);
    S* to = panels.data + j / kWidth * panels.distance + j % kWidth;
    int64_t k = 0;
    for (; k + kBlock <= inner; k += kBlock) {
      if (k * sizeof(T) % kCacheLine == 0)
        Unrolled<kLanes>([&](int64_t i) HWY_ATTR {
          PrefetchAhead<Cache::kSecond>(from[i] + k, ahead);
        });
      TransposeBlocks<Decoder>(from, k, to + k / kPerWord * kWidth);
    }
    if (k == inner) continue;
    T rest[kLanes][kBlock] = {};
    for (int64_t i = 0; i < kLanes; ++i) {
      std::copy(from[i] + k, from[i] + inner, rest[i]);
      from[i] = rest[i];
    }
    TransposeBlocks<Decoder>(from, 0, to + k / kPerWord * kWidth);
  }
}

template <size_t kRows, typename Math, typename S>
HWY_NOINLINE HWY_FLATTEN void MultiplyAndFetch(const Product<S>& tile,
                                               Lookahead& ahead) {
  Lookahead own = ahead;  // In registers.
  MultiplyTile<kRows, kTileVectors, Math>(tile, 0, 0, [&]() HWY_ATTR {
    PrefetchAhead<Cache::kSecond>(own.data, own.row + own.column);
    own.column += own.step;
    if (HWY_UNLIKELY(own.column >= own.width)) {
      own.column = 0;
      own.row += own.pitch;
    }
  });
  ahead = own;
}

// No strip of a product with many rows is lower.
inline constexpr int64_t kLowestStrip = kTileRows / 2;

template <typename Math, typename S, size_t... kIndices>
HWY_INLINE void FetchByHeight(const Product<S>& tile, Lookahead& ahead,
                              std::index_sequence<kIndices...> /*all*/) {
  static constexpr void (*kByRows[])(const Product<S>&, Lookahead&) = {
      MultiplyAndFetch<kLowestStrip + kIndices, Math, S>...};
  kByRows[tile.rows - kLowestStrip](tile, ahead);
}

template <typename Math, typename S>
void MultiplyStrip(const Product<S>& strip, int64_t distance,
                   const Upcoming& upcoming, Lookahead& ahead) {
  const int64_t panels = CeilDiv(strip.columns, kTileColumns<S>);
  const bool may_fetch = strip.rows >= kLowestStrip && strip.rows <= kTileRows;
  Product<S> tile = strip;
  int span = 0;
  for (int64_t i = 0; i < panels; ++i) {
    for (; span * panels < (i + 1) * upcoming.count; ++span) {
      const auto [first, bytes] = upcoming.spans[span];
      for (int64_t at = 0; at < bytes; at += kCacheLine)
        PrefetchAhead<Cache::kSecond>(first, at);
    }
    tile.columns =
        std::min(kTileColumns<S>, strip.columns - i * kTileColumns<S>);
    tile.b.data = strip.b.data + i * distance;
    tile.c.data = strip.c.data + i * kTileColumns<S>;
    if (may_fetch && !ahead.is_done() && tile.columns == kTileColumns<S>) {
      FetchByHeight<Math>(
          tile, ahead,
          std::make_index_sequence<kTileRows - kLowestStrip + 1>());
    } else {
      Multiply<Math>(tile, [] {});
    }
  }
}

template <typename Math, typename S>
void AddSums(const S* from, int64_t size, S* to) {
  const hn::ScalableTag<S> d;
  const hn::CappedTag<S, 1> one;
  const auto add = [&](auto tag, int64_t i) HWY_ATTR {
    hn::StoreU(Math::Add(hn::LoadU(tag, from + i), hn::LoadU(tag, to + i)), tag,
               to + i);
  };
  int64_t i = 0;
  for (; i + kLanesOf<S> <= size; i += kLanesOf<S>) add(d, i);
  for (; i < size; ++i) add(one, i);
}

// Without those that read b in place, which in_place-inl.h has.
template <typename Decoder, typename S = typename Decoder::Sum>
MatmulLoops<S> BlockLoops() {
  using Math = typename Decoder::Math;
  return {Math::kPerWord,
          kLanesOf<S>,
          kTileRows,
          kTileColumns<S>,
          StripHeight,
          Pack<Decoder>,
          PackTransposed<Decoder>,
          MultiplyStrip<Math, S>,
          nullptr,
          nullptr,
          AddSums<Math, S>};
}

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_ROWS_CPU_MATMUL_INL_H_
