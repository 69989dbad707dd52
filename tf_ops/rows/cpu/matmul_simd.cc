#include <algorithm>

#include "tf_ops/rows/cpu/matmul_loops.h"

// clang-format off
#include "tf_ops/common/cpu/highway_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/rows/cpu/matmul_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

#include "tf_ops/common/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {
namespace {

template <typename S>
constexpr int64_t kTileColumns = kTileVectors * kLanesOf<S>;

template <typename T, typename S>
void Pack(const Rows& b, int64_t row, int64_t inner, int64_t column,
          int64_t columns, Panels<S> panels) {
  // Each row's part is short and lies in another page, where the hardware would
  // not look.
  constexpr int64_t kRowsAhead = 8;
  constexpr int64_t kWidth = kTileColumns<S>;
  const hn::ScalableTag<S> d;
  if (inner == 0) return;
  const auto* end =
      reinterpret_cast<const T*>(b.At(row + inner - 1, column + columns));
  for (int64_t k = 0; k < inner; ++k) {
    const auto* from = reinterpret_cast<const T*>(b.At(row + k, column));
    const auto* later = reinterpret_cast<const T*>(
        b.At(row + std::min(k + kRowsAhead, inner - 1), column));
    S* to = panels.data + k * kWidth;
    const auto copy = [&](const T* values) HWY_ATTR {
      Unrolled<kTileVectors>([&](int64_t v) HWY_ATTR {
        hn::StoreU(LoadWidened(d, values + v * kLanesOf<S>), d,
                   to + v * kLanesOf<S>);
      });
    };
    int64_t j = 0;
    for (; j + kWidth <= columns; j += kWidth, to += panels.distance) {
      for (size_t at = 0; at < kWidth * sizeof(T); at += kCacheLine)
        PrefetchAhead<Cache::kSecond>(later + j, static_cast<int64_t>(at));
      copy(from + j);
    }
    // A panel's padding may hold any values, since its sums are never stored.
    if (j < columns && end - (from + j) >= kWidth) {
      copy(from + j);
    } else if (j < columns) {
      T rest[kWidth] = {};
      std::copy(from + j, from + columns, rest);
      copy(rest);
    }
  }
}

// A vector whose blocks of 16 bytes come from different rows: each from the row
// that its first lane stands for.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const T* const* rows, int64_t k) {
  if constexpr (d.MaxBytes() == 16) {
    return LoadWidened(d, rows[0] + k);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, rows + hn::MaxLanes(half), k),
                       LoadBlocks(half, rows, k));
  }
}

// From a row for each lane, writes one block's length of rows of a panel.
template <typename T, typename S>
HWY_INLINE void TransposeBlocks(const T* const* rows, int64_t k, S* to) {
  const hn::ScalableTag<S> d;
  const hn::Repartition<uint64_t, decltype(d)> pairs;
  const auto store = [&](auto v, int64_t row) HWY_ATTR {
    hn::StoreU(hn::BitCast(d, v), d, to + row * kTileColumns<S>);
  };
  const auto a = LoadBlocks(d, rows, k);
  const auto b = LoadBlocks(d, rows + 1, k);
  const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(d, a, b));
  const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(d, a, b));
  if constexpr (sizeof(S) == 8) {
    store(ab_low, 0);
    store(ab_high, 1);
  } else {
    const auto c = LoadBlocks(d, rows + 2, k);
    const auto e = LoadBlocks(d, rows + 3, k);
    const auto ce_low = hn::BitCast(pairs, hn::InterleaveLower(d, c, e));
    const auto ce_high = hn::BitCast(pairs, hn::InterleaveUpper(d, c, e));
    store(hn::InterleaveLower(pairs, ab_low, ce_low), 0);
    store(hn::InterleaveUpper(pairs, ab_low, ce_low), 1);
    store(hn::InterleaveLower(pairs, ab_high, ce_high), 2);
    store(hn::InterleaveUpper(pairs, ab_high, ce_high), 3);
  }
}

template <typename T, typename S>
HWY_FLATTEN void PackTransposed(const Rows& b, int64_t row, int64_t inner,
                                int64_t column, int64_t columns,
                                Panels<S> panels) {
  constexpr int64_t kLanes = kLanesOf<S>;
  constexpr int64_t kWidth = kTileColumns<S>;
  constexpr int64_t kBlock = 16 / sizeof(S);
  const int64_t ahead = kLanes * b.pitch * int64_t{sizeof(T)};
  for (int64_t j = 0; j < columns; j += kLanes) {
    // Lanes past the last column repeat it. Their sums are never stored.
    const T* from[kLanes];
    for (int64_t i = 0; i < kLanes; ++i)
      from[i] = reinterpret_cast<const T*>(
          b.At(column + std::min(j + i, columns - 1), row));
    S* to = panels.data + j / kWidth * panels.distance + j % kWidth;
    int64_t k = 0;
    for (; k + kBlock <= inner; k += kBlock) {
      if (k * sizeof(T) % kCacheLine == 0)
        Unrolled<kLanes>([&](int64_t i) HWY_ATTR {
          PrefetchAhead<Cache::kSecond>(from[i] + k, ahead);
        });
      TransposeBlocks(from, k, to + k * kWidth);
    }
    if (k == inner) continue;
    T rest[kLanes][kBlock] = {};
    for (int64_t i = 0; i < kLanes; ++i) {
      std::copy(from[i] + k, from[i] + inner, rest[i]);
      from[i] = rest[i];
    }
    TransposeBlocks(from, 0, to + k * kWidth);
  }
}

template <typename S>
HWY_NOINLINE HWY_FLATTEN void MultiplyAndFetch(const Product<S>& tile,
                                               Lookahead& ahead) {
  Lookahead own = ahead;  // In registers.
  MultiplyTile<kTileRows, kTileVectors>(tile, 0, 0, [&]() HWY_ATTR {
    PrefetchAhead<Cache::kSecond>(own.data, own.row + own.column);
    own.column += own.step;
    if (HWY_UNLIKELY(own.column >= own.width)) {
      own.column = 0;
      own.row += own.pitch;
    }
  });
  ahead = own;
}

template <typename S>
void MultiplyStrip(const Product<S>& strip, int64_t distance,
                   const Upcoming& upcoming, Lookahead& ahead) {
  const int64_t panels = CeilDiv(strip.columns, kTileColumns<S>);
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
    if (!ahead.is_done() && tile.rows == kTileRows &&
        tile.columns == kTileColumns<S>) {
      MultiplyAndFetch(tile, ahead);
    } else {
      Multiply(tile, [] {});
    }
  }
}

template <typename T, typename S>
Product<S, const T> Typed(const Product<S, const void>& p) {
  return {p.rows,
          p.inner,
          p.columns,
          p.a,
          {static_cast<const T*>(p.b.data), p.b.pitch},
          p.c,
          p.adds};
}

// How many bytes ahead a stream is fetched, to cover the memory's latency.
constexpr int64_t kLead = 768;

// Adds the product of `kStreamRows` rows of b to a tile. `a` has that many
// elements for each row.
template <size_t kRows, size_t kVectors, typename S, typename T>
HWY_INLINE void StreamTile(const S* a, Matrix<const T> b, Matrix<S> c) {
  const hn::ScalableTag<S> d;
  hn::Vec<decltype(d)> sums[kRows][kVectors];
  // Left to itself, the compiler keeps each row's address, and spills them.
  const auto next = [](auto& matrix) HWY_ATTR {
    matrix.data += matrix.pitch;
    asm("" : "+r"(matrix.data));
  };
  const auto for_each_sum = [&](Matrix<S> at, const auto& fn) HWY_ATTR {
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
        fn(sums[i][j], at.data + j * kLanesOf<S>);
      });
      next(at);
    });
  };
  Unrolled<kStreamRows>([&](int64_t k) HWY_ATTR {
    hn::Vec<decltype(d)> right[kVectors];
    Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
      right[j] = LoadWidened(d, b.data + j * kLanesOf<S>);
    });
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      const auto left = hn::Set(d, a[i * kStreamRows + k]);
      Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
        sums[i][j] = k == 0 ? hn::Mul(left, right[j])
                            : hn::MulAdd(left, right[j], sums[i][j]);
      });
    });
    next(b);
  });
  for_each_sum(c, [&](auto& sum, S* at) HWY_ATTR {
    hn::StoreU(hn::Add(sum, hn::LoadU(d, at)), d, at);
  });
}

// All strips take their turn on each column of tiles, so that the memory never
// rests.
template <size_t kRows, typename S, typename T>
HWY_NOINLINE HWY_FLATTEN void StreamStrips(const Product<S, const T> p,
                                           int64_t strips) {
  S a[kFewRows][kStreamRows] = {};
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t k = 0; k < kStreamRows; ++k)
      a[i][k] = p.a.data[i * p.a.down + k * p.a.across];
  }
  int64_t column = 0;
  const auto cover = [&](auto vectors) HWY_ATTR {
    constexpr int64_t kWidth = decltype(vectors)::value * kLanesOf<S>;
    for (; column + kWidth <= p.columns; column += kWidth) {
      const Matrix<const T> b = {p.b.data + column, p.b.pitch};
      for (int64_t strip = 0; strip < strips; ++strip) {
        for (int64_t k = strip; k < kStreamRows; k += strips) {
          for (int64_t at = 0; at < kWidth * int64_t{sizeof(T)};
               at += kCacheLine)
            PrefetchAhead<Cache::kSecond>(b.Row(k), kLead + at);
        }
        StreamTile<kRows, decltype(vectors)::value>(
            a[strip * kRows], b,
            Matrix<S>{p.c.Row(strip * kRows) + column, p.c.pitch});
      }
    }
  };
  // Three or four rows by three vectors take all 16 registers of AVX2.
  cover(std::integral_constant<
        size_t, (kRows > 2 && kTileRows * kTileVectors <= 12 ? 3 : 4)>());
  cover(std::integral_constant<size_t, 1>());
}

template <typename T, typename S>
void Stream(const Product<S, const void>& product) {
  static constexpr void (*kByRows[])(Product<S, const T>, int64_t) = {
      StreamStrips<1>, StreamStrips<2>, StreamStrips<3>, StreamStrips<4>};
  const int64_t strips = CeilDiv(product.rows, int64_t{4});
  const auto run = kByRows[CeilDiv(product.rows, strips) - 1];
  Product<S, const T> p = Typed<T>(product);
  // The rows that are read side by side lie far apart, so that each goes on
  // into its next row as one long stream.
  const int64_t apart = p.inner / kStreamRows;
  p.a.across = apart;
  p.b.pitch *= apart;
  for (int64_t k = 0; k < apart; ++k) {
    run(p, strips);
    ++p.a.data;
    p.b.data += product.b.pitch;
  }
}

// Four rows by three columns take all 16 registers of AVX2.
constexpr int64_t kDotRows = 4;

// The dot products of some rows of a with some of b. Those of a are padded with
// zeros to whole vectors. Those of b lie far apart, so that from tile to tile
// each is a long stream of its own.
template <size_t kRows, size_t kColumns, typename S, typename T>
HWY_NOINLINE HWY_FLATTEN void DotTile(const Product<S, const T>& p, int64_t row,
                                      int64_t column) {
  const hn::ScalableTag<S> d;
  constexpr int64_t kLanes = kLanesOf<S>;
  hn::Vec<decltype(d)> sums[kRows][kColumns];
  const int64_t apart = CeilDiv(p.columns, int64_t{kColumns});
  const T* b[kColumns];
  Unrolled<kColumns>([&](int64_t j) HWY_ATTR {
    b[j] = p.b.Row(std::min(column + j * apart, p.columns - 1));
    Unrolled<kRows>([&](int64_t i) HWY_ATTR { sums[i][j] = hn::Zero(d); });
  });
  const S* a = p.a.data + row * p.a.down;
  const int64_t down = p.a.down;
  const auto add = [&](int64_t k, const auto& load) HWY_ATTR {
    hn::Vec<decltype(d)> right[kColumns];
    Unrolled<kColumns>([&](int64_t j) HWY_ATTR { right[j] = load(b[j] + k); });
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      const auto left = hn::LoadU(d, a + i * down + k);
      Unrolled<kColumns>([&](int64_t j) HWY_ATTR {
        sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
      });
    });
  };
  const auto whole = [&](const T* at) HWY_ATTR { return LoadWidened(d, at); };
  // Each tile of a column fetches its share of what follows in the streams.
  const int64_t tiles = CeilDiv(p.rows, kDotRows);
  const int64_t step = CeilDiv(int64_t{kCacheLine}, tiles);
  const int64_t bytes = p.b.pitch * int64_t{sizeof(T)};
  int64_t ahead = tiles == 1 ? kLead : bytes + bytes / tiles * (row / kDotRows);
  constexpr int64_t kLine = std::max<int64_t>(kCacheLine / sizeof(T), kLanes);
  const int64_t inner = p.inner;
  int64_t k = 0;
  for (; k + kLine <= inner; k += kLine) {
    Unrolled<kColumns>([&](int64_t j) HWY_ATTR {
      PrefetchAhead<Cache::kSecond>(b[j], ahead);
    });
    ahead += step;
    Unrolled<kLine / kLanes>([&](int64_t v)
                                 HWY_ATTR { add(k + v * kLanes, whole); });
  }
  for (; k < inner; k += kLanes) {
    add(k, [&](const T* at) HWY_ATTR {
      T rest[kLanes] = {};
      std::copy_n(at, std::min(kLanes, inner - k), rest);
      return LoadWidened(d, rest);
    });
  }
  Unrolled<kRows>([&](int64_t i) HWY_ATTR {
    Unrolled<kColumns>([&](int64_t j) HWY_ATTR {
      if (column + j * apart < p.columns)
        p.c.Row(row + i)[column + j * apart] = hn::ReduceSum(d, sums[i][j]);
    });
  });
}

template <typename T, typename S>
void Dots(const Product<S, const void>& product) {
  constexpr int64_t kColumns = 3;
  static constexpr void (*kByRows[])(const Product<S, const T>&, int64_t,
                                     int64_t) = {
      DotTile<1, kColumns>, DotTile<2, kColumns>, DotTile<3, kColumns>,
      DotTile<4, kColumns>};
  const Product<S, const T> p = Typed<T>(product);
  for (int64_t column = 0; column * kColumns < p.columns; ++column) {
    for (int64_t row = 0; row < p.rows; row += kDotRows)
      kByRows[std::min(kDotRows, p.rows - row) - 1](p, row, column);
  }
}

template <typename S>
void Add(const S* from, int64_t size, S* to) {
  const hn::ScalableTag<S> d;
  int64_t i = 0;
  for (; i + kLanesOf<S> <= size; i += kLanesOf<S>)
    hn::StoreU(hn::Add(hn::LoadU(d, from + i), hn::LoadU(d, to + i)), d,
               to + i);
  for (; i < size; ++i) to[i] += from[i];
}

template <typename S>
MatmulLoops<S> FindLoops(FloatType type) {
  return WithTypeNarrowing<S>(type, [](auto value) {
    using T = decltype(value);
    return MatmulLoops<S>{kLanesOf<S>,      kTileRows,
                          kTileColumns<S>,  StripHeight,
                          Pack<T, S>,       PackTransposed<T, S>,
                          MultiplyStrip<S>, Stream<T, S>,
                          Dots<T, S>,       Add<S>};
  });
}

}  // namespace
}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tf_where::cpu {

template <typename S>
MatmulLoops<S> ChooseMatmulLoops(FloatType type) {
  return TF_WHERE_CHOOSE_SIMD(FindLoops<S>)(type);
}

template MatmulLoops<float> ChooseMatmulLoops(FloatType);
template MatmulLoops<double> ChooseMatmulLoops(FloatType);

}  // namespace tf_where::cpu
#endif  // HWY_ONCE
