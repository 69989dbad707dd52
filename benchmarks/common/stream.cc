// The limit for a kernel: loops that move as many bytes, and compute next to
// nothing. They are built for the machine that runs them.

#include <cstdint>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace {

using Chunk = uint64_t __attribute__((vector_size(16), aligned(1)));
constexpr int64_t kLine = 64;
// Small enough that the streams advance together, as they do in a select.
constexpr int64_t kStepBytes = 4 * kLine;

template <bool kNonTemporal>
void Store(char* to, Chunk value) {
#if defined(__SSE2__)
  if (kNonTemporal) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to), __m128i(value));
    return;
  }
#endif
  std::memcpy(to, &value, sizeof(value));
}

template <bool kNonTemporal>
void Stream(const char* const* inputs, const int64_t* step_bytes, int count,
            char* out, int64_t steps) {
#pragma omp parallel for schedule(static)
  for (int64_t step = 0; step < steps; ++step) {
    Chunk mix = {};
    for (int i = 0; i < count; ++i) {
      const char* in = inputs[i] + step * step_bytes[i];
      // The memory moves whole lines, so one load per line reads them all.
      for (int64_t at = 0; at < step_bytes[i]; at += kLine) {
        mix ^= *reinterpret_cast<const Chunk*>(in + at);
      }
    }
    for (int64_t at = 0; at < kStepBytes; at += sizeof(Chunk)) {
      Store<kNonTemporal>(out + step * kStepBytes + at, mix);
    }
  }
}

}  // namespace

// Writes `steps` times 256 bytes to the aligned `out`. For each step, reads
// `step_bytes[i]` more bytes of each input.
extern "C" void StreamBytes(const char* const* inputs,
                            const int64_t* step_bytes, int count, char* out,
                            int64_t steps, bool non_temporal) {
  (non_temporal ? Stream<true> : Stream<false>)(inputs, step_bytes, count, out,
                                                steps);
}

// Reads each line of the inputs once, one after the other.
extern "C" uint64_t ReadBytes(const char* const* inputs, const int64_t* sizes,
                              int count) {
  uint64_t mix = 0;
#pragma omp parallel reduction(^ : mix)
  for (int i = 0; i < count; ++i) {
#pragma omp for schedule(static) nowait
    for (int64_t at = 0; at < sizes[i]; at += kLine) {
      mix ^= *reinterpret_cast<const uint64_t*>(inputs[i] + at);
    }
  }
  return mix;
}
