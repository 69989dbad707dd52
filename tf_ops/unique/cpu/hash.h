// The hashes of unique. They depend on a seed that each process draws anew, so
// no fixed input can fill one chain of a table and make the search quadratic.

#ifndef TF_OPS_UNIQUE_CPU_HASH_H_
#define TF_OPS_UNIQUE_CPU_HASH_H_

#include <cstdint>
#include <cstring>
#include <random>
#include <string_view>

namespace tf_where::cpu {

// A bijection in which every bit of the input affects every bit of the output.
inline uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 32)) * 0x9e37'79b9'7f4a'7c15;
  x = (x ^ (x >> 29)) * 0xbf58'476d'1ce4'e5b9;
  return x ^ (x >> 32);
}

class Hasher {
 public:
  static Hasher OfThisProcess() {
    static const Hasher hasher = [] {
      std::random_device device;
      std::uniform_int_distribution<uint64_t> draw;
      return Hasher(draw(device), draw(device));
    }();
    return hasher;
  }

  Hasher Reseeded() const {
    return {Scramble(start_ + 1), Scramble(factor_ + 1)};
  }

  // For a row that equals no other. No two numbers have the same hash.
  uint64_t OfRowNumber(int64_t row) const { return Scramble(row ^ factor_); }

  // The hash of one word. It is a bijection, so equal hashes mean equal words.
  uint64_t OfWord(uint64_t word) const { return Scramble(word ^ start_); }
  void OfEachWord(uint64_t* words, int64_t count) const;

  // A longer input goes from start() through Mix() for every two words, and
  // ends with Scramble().
  uint64_t start() const { return start_; }

  // Both factors are seeded, because a factor of zero would erase the other.
  uint64_t Mix(uint64_t state, uint64_t first, uint64_t second) const {
    const __uint128_t product =
        static_cast<__uint128_t>(first ^ state) * (second ^ factor_);
    return state + (static_cast<uint64_t>(product) ^
                    static_cast<uint64_t>(product >> 64));
  }

  // Mixes in a string and its length. Its last words may overlap earlier ones.
  uint64_t Mix(uint64_t state, std::string_view text) const {
    const char* at = text.data();
    const size_t size = text.size();
    const char* end = at + size;
    state = Mix(state, size, 0);
    if (size >= 8) {
      for (; end - at > 16; at += 16) {
        state = Mix(state, Load<uint64_t>(at), Load<uint64_t>(at + 8));
      }
      return Mix(state, Load<uint64_t>(size > 16 ? end - 16 : at),
                 Load<uint64_t>(end - 8));
    }
    if (size >= 4)
      return Mix(state, Load<uint32_t>(at), Load<uint32_t>(end - 4));
    if (size == 0) return state;
    return Mix(state, Load<uint8_t>(at) << 8 | Load<uint8_t>(at + size / 2),
               Load<uint8_t>(end - 1));
  }

 private:
  Hasher(uint64_t start, uint64_t factor) : start_(start), factor_(factor) {}

  template <typename Word>
  static uint64_t Load(const char* from) {
    Word word;
    std::memcpy(&word, from, sizeof(word));
    return word;
  }

  uint64_t start_;
  uint64_t factor_;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_HASH_H_
