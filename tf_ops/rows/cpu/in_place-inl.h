// The loops of MatmulLoops that read b where it lies, for any decoder.

// Highway includes this again for each target.
#if defined(TF_OPS_ROWS_CPU_IN_PLACE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TF_OPS_ROWS_CPU_IN_PLACE_INL_H_
#undef TF_OPS_ROWS_CPU_IN_PLACE_INL_H_
#else
#define TF_OPS_ROWS_CPU_IN_PLACE_INL_H_
#endif

#include <algorithm>
#include <cstring>

#include "tf_ops/rows/cpu/matmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tf_where::cpu::HWY_NAMESPACE {

// How many bytes ahead a stream is fetched, to cover the memory's latency.
inline constexpr int64_t kLead = 768;

// Rows of b that are read side by side, and a word of a for each word of them.
template <typename Decoder>
struct Streams {
  static constexpr int64_t kPerWord = Decoder::Math::kPerWord;
  static constexpr int64_t kWords = kStreamRows / kPerWord;

  typename Decoder::Sum a[kFewRows][kWords];
  const typename Decoder::Stored* b;
  int64_t apart;  // From one row to the next.
};

template <size_t kRows, size_t kVectors, typename Decoder, typename S>
HWY_INLINE void StreamTile(const Streams<Decoder>& s, int64_t row,
                           int64_t column, Matrix<S> c) {
  using Math = typename Decoder::Math;
  const hn::ScalableTag<S> d;
  hn::Vec<decltype(d)> sums[kRows][kVectors];
  // Left to itself, the compiler keeps each row's address, and spills them.
  const auto advance = [](auto& address, int64_t by) HWY_ATTR {
    address += by;
    asm("" : "+r"(address));
  };
  const auto* b = s.b + column;
  Unrolled<Streams<Decoder>::kWords>([&](int64_t k) HWY_ATTR {
    hn::Vec<decltype(d)> right[kVectors];
    Decoder::Down([&](int64_t i) { return b + i * s.apart; }, right);
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      const auto left = hn::Set(d, s.a[row + i][k]);
      Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
        sums[i][j] =
            Math::MulAdd(left, right[j], k == 0 ? hn::Zero(d) : sums[i][j]);
      });
    });
    advance(b, Math::kPerWord * s.apart);
  });
  S* to = c.Row(row) + column;
  Unrolled<kRows>([&](int64_t i) HWY_ATTR {
    Unrolled<kVectors>([&](int64_t j) HWY_ATTR {
      S* at = to + j * kLanesOf<S>;
      hn::StoreU(Math::Add(sums[i][j], hn::LoadU(d, at)), d, at);
    });
    advance(to, c.pitch);
  });
}

// All strips take their turn on each column of tiles, so that the memory never
// rests.
template <size_t kRows, typename Decoder, typename S>
HWY_NOINLINE HWY_FLATTEN void StreamStrips(const Streams<Decoder>& given,
                                           int64_t strips, int64_t columns,
                                           Matrix<S> c) {
  const Streams<Decoder> s = given;  // No store can change this one.
  // One strip leaves the streams to the hardware, which is a seventh faster.
  // Several compute for so long that it falls behind.
  const bool fetches = strips > 1;
  int64_t column = 0;
  const auto cover = [&](auto vectors) HWY_ATTR {
    constexpr int64_t kWidth = decltype(vectors)::value * kLanesOf<S>;
    constexpr int64_t kBytes = kWidth * sizeof(*s.b);
    for (; column + kWidth <= columns; column += kWidth) {
      for (int64_t strip = 0; strip < strips; ++strip) {
        for (int64_t k = strip; fetches && k < kStreamRows; k += strips) {
          for (int64_t at = 0; at < kBytes; at += kCacheLine)
            PrefetchAhead<Cache::kSecond>(s.b + k * s.apart + column,
                                          kLead + at);
        }
        StreamTile<kRows, decltype(vectors)::value>(s, strip * kRows, column,
                                                    c);
      }
    }
  };
  // Three or four rows by three vectors take all 16 registers of AVX2.
  cover(std::integral_constant<
        size_t, (kRows > 2 && kTileRows * kTileVectors <= 12 ? 3 : 4)>());
  cover(std::integral_constant<size_t, 1>());
}

template <typename Decoder, typename T = typename Decoder::Stored,
          typename S = typename Decoder::Sum>
void Stream(const Weights& b, const FewRows<S>& p) {
  static constexpr void (*kByRows[])(const Streams<Decoder>&, int64_t, int64_t,
                                     Matrix<S>) = {
      StreamStrips<1>, StreamStrips<2>, StreamStrips<3>, StreamStrips<4>};
  constexpr int64_t kPerWord = Decoder::Math::kPerWord;
  const int64_t strips = CeilDiv(p.rows, int64_t{4});
  const auto run = kByRows[CeilDiv(p.rows, strips) - 1];
  // Rows that are read side by side lie far apart, so that each goes on into
  // its next row as one long stream. The values of a are picked to match.
  const int64_t count = p.inner / kStreamRows;
  constexpr size_t kSize = sizeof(S) / kPerWord;
  Streams<Decoder> s = {{}, nullptr, count * b.pitch / int64_t{sizeof(T)}};
  for (int64_t k = 0; k < count; ++k) {
    for (int64_t i = 0; i < p.rows; ++i) {
      const auto* from = reinterpret_cast<const uint8_t*>(p.a.Row(i));
      auto* to = reinterpret_cast<uint8_t*>(s.a[i]);
      for (int64_t j = 0; j < kStreamRows; ++j)
        std::memcpy(to + j * kSize, from + (p.row + k + j * count) * kSize,
                    kSize);
    }
    s.b = b.At<T>(p.row + k, p.column);
    run(s, strips, RoundUp(p.columns, kLanesOf<S>), p.sums);
  }
}

// Four rows by three columns take all 16 registers of AVX2.
inline constexpr int64_t kDotRows = 4;
inline constexpr int64_t kDotColumns = 3;

// The dot products of some rows of a with some of b. Those of b lie far apart,
// so that from tile to tile each is a long stream of its own.
template <size_t kRows, typename Decoder, typename T = typename Decoder::Stored,
          typename S = typename Decoder::Sum>
HWY_NOINLINE HWY_FLATTEN void DotTile(const Weights& weights,
                                      const FewRows<S>& p, int64_t row,
                                      int64_t column) {
  using Math = typename Decoder::Math;
  const hn::ScalableTag<S> d;
  constexpr int64_t kStep = kLanesOf<S> * Math::kPerWord;
  hn::Vec<decltype(d)> sums[kRows][kDotColumns];
  const int64_t apart = CeilDiv(p.columns, kDotColumns);
  const T* b[kDotColumns];
  Unrolled<kDotColumns>([&](int64_t j) HWY_ATTR {
    b[j] =
        weights.At<T>(p.column + std::min(column + j * apart, p.columns - 1));
    Unrolled<kRows>([&](int64_t i) HWY_ATTR { sums[i][j] = hn::Zero(d); });
  });
  const Matrix<const S> a = p.a.From(row);
  const auto add = [&](int64_t k, const auto& load) HWY_ATTR {
    hn::Vec<decltype(d)> right[kDotColumns];
    Unrolled<kDotColumns>([&](int64_t j)
                              HWY_ATTR { right[j] = load(b[j] + k); });
    Unrolled<kRows>([&](int64_t i) HWY_ATTR {
      const auto left =
          hn::LoadU(d, a.Row(i) + static_cast<uint64_t>(k) / Math::kPerWord);
      Unrolled<kDotColumns>([&](int64_t j) HWY_ATTR {
        sums[i][j] = Math::MulAdd(left, right[j], sums[i][j]);
      });
    });
  };
  const auto whole = [&](const T* at)
                         HWY_ATTR { return Decoder::Along(d, at); };
  // Each tile of a column fetches its share of what follows in the streams.
  const int64_t tiles = CeilDiv(p.rows, kDotRows);
  const int64_t step = CeilDiv(int64_t{kCacheLine}, tiles);
  const int64_t bytes = weights.pitch;
  int64_t ahead = tiles == 1 ? kLead : bytes + bytes / tiles * (row / kDotRows);
  constexpr int64_t kLine = std::max<int64_t>(kCacheLine / sizeof(T), kStep);
  const int64_t inner = p.inner;
  int64_t k = 0;
  for (; k + kLine <= inner; k += kLine) {
    Unrolled<kDotColumns>([&](int64_t j) HWY_ATTR {
      PrefetchAhead<Cache::kSecond>(b[j], ahead);
    });
    ahead += step;
    Unrolled<kLine / kStep>([&](int64_t v)
                                HWY_ATTR { add(k + v * kStep, whole); });
  }
  for (; k < inner; k += kStep) {
    add(k, [&](const T* at) HWY_ATTR {
      T rest[kStep] = {};
      std::copy_n(at, std::min(kStep, inner - k), rest);
      return Decoder::Along(d, rest);
    });
  }
  Unrolled<kRows>([&](int64_t i) HWY_ATTR {
    Unrolled<kDotColumns>([&](int64_t j) HWY_ATTR {
      if (column + j * apart < p.columns)
        p.sums.Row(row + i)[column + j * apart] = Math::Total(sums[i][j]);
    });
  });
}

template <typename Decoder, typename S = typename Decoder::Sum>
void Dots(const Weights& b, const FewRows<S>& p) {
  static constexpr void (*kByRows[])(const Weights&, const FewRows<S>&, int64_t,
                                     int64_t) = {
      DotTile<1, Decoder>, DotTile<2, Decoder>, DotTile<3, Decoder>,
      DotTile<4, Decoder>};
  for (int64_t column = 0; column * kDotColumns < p.columns; ++column) {
    for (int64_t row = 0; row < p.rows; row += kDotRows)
      kByRows[std::min(kDotRows, p.rows - row) - 1](b, p, row, column);
  }
}

template <typename Decoder, typename S = typename Decoder::Sum>
MatmulLoops<S> AllLoops() {
  MatmulLoops<S> loops = BlockLoops<Decoder>();
  loops.stream = Stream<Decoder>;
  loops.dots = Dots<Decoder>;
  return loops;
}

}  // namespace tf_where::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TF_OPS_ROWS_CPU_IN_PLACE_INL_H_
