#ifndef TF_OPS_UNIQUE_CPU_WORD_TABLE_H_
#define TF_OPS_UNIQUE_CPU_WORD_TABLE_H_

#include <algorithm>
#include <cstdint>
#include <memory_resource>

#include "tf_ops/common/cpu/scratch.h"
#include "tf_ops/common/integers.h"

namespace tf_where::cpu {

// Numbers distinct words in the order in which they come. The words are hashes
// already, so their low bits choose a slot.
class WordTable {
 public:
  static constexpr int64_t kMaxCapacity = int64_t{1} << 31;

  WordTable(int64_t capacity, std::pmr::memory_resource* memory)
      : slots_(SlotsFor(capacity), memory),
        words_(capacity + 1, memory),
        counts_(capacity + 1, memory),
        firsts_(capacity + 1, memory) {}

  // Call before each use, with no more than the constructor's capacity. Until
  // there are more than `expected` groups, it uses only the slots for those.
  void Reset(int64_t capacity, int64_t expected = kFewGroups) {
    capacity_ = capacity;
    size_ = 0;
    words_[0] = 0;
    SpreadOver(SlotsFor(std::min(capacity, expected)));
  }

  int64_t size() const { return size_; }
  uint64_t word(int64_t number) const { return words_[number + 1]; }
  int64_t count(int64_t number) const { return counts_[number + 1]; }
  int64_t first(int64_t number) const { return firsts_[number + 1]; }

  // Replaces the words from `begin` to `end` by their numbers. Returns where it
  // stopped, which is before `end` only if the table is full.
  int64_t Number(uint64_t* words, int64_t begin, int64_t end) {
    while (begin < end && size_ < capacity_) {
      const int64_t count = std::min({end - begin, capacity_ - size_, kBlock});
      if (SlotsFor(size_) > mask_ + 1) {
        SpreadOver(SlotsFor(std::min(capacity_, kGrowth * size_)));
      }
      NumberBlock(words + begin, begin, count);
      begin += count;
    }
    return begin;
  }

 private:
  static constexpr int64_t kBlock = 256;
  // Their slots stay in the L1 cache, and have room for another block.
  static constexpr int64_t kFewGroups = 2048;
  // Each growth places all groups anew, so it is steep.
  static constexpr int64_t kGrowth = 16;

  // A taken slot costs a mispredicted branch, so at most a quarter are.
  static int64_t SlotsFor(int64_t capacity) {
    return int64_t{4} << BitWidth(std::max<int64_t>(capacity, 1) - 1);
  }

  void SpreadOver(int64_t slots) {
    mask_ = slots - 1;
    std::fill_n(slots_.data(), slots, 0);
    for (int64_t id = 1; id <= size_; ++id) {
      int64_t slot = static_cast<int64_t>(words_[id]) & mask_;
      while (slots_[slot] != 0) slot = (slot + 1) & mask_;
      slots_[slot] = static_cast<uint32_t>(id);
    }
  }

  // A slot holds a word's number plus one, or 0. Loads that follow a store to
  // the table wait for it, so each kind of access has a loop of its own.
  void NumberBlock(uint64_t* block, int64_t first, int64_t count) {
    uint32_t* slots = slots_.data();
    uint64_t* words = words_.data();
    int64_t* counts = counts_.data();
    int64_t* firsts = firsts_.data();
    const uint64_t mask = mask_;
    uint32_t ids[kBlock];
    int32_t misses[kBlock];
    int64_t missed = 0;
    for (int32_t i = 0; i < count; ++i) {
      const uint32_t id = ids[i] = slots[block[i] & mask];
      misses[missed] = i;
      missed +=
          static_cast<int>(id == 0) | static_cast<int>(words[id] != block[i]);
    }
    auto size = static_cast<uint32_t>(size_);
    for (int64_t miss = 0; miss < missed; ++miss) {
      const int32_t i = misses[miss];
      const uint64_t word = block[i];
      uint64_t slot = word & mask;
      while (slots[slot] != 0 && words[slots[slot]] != word) {
        slot = (slot + 1) & mask;
      }
      if (slots[slot] == 0) {
        slots[slot] = ++size;
        words[size] = word;
        counts[size] = 0;
        firsts[size] = first + i;
      }
      ids[i] = slots[slot];
    }
    size_ = size;
    for (int64_t i = 0; i < count; ++i) ++counts[ids[i]];
    for (int64_t i = 0; i < count; ++i) block[i] = ids[i] - 1;
  }

  Scratch<uint32_t> slots_;
  Scratch<uint64_t> words_;
  Scratch<int64_t> counts_;
  Scratch<int64_t> firsts_;
  int64_t capacity_ = 0;
  int64_t mask_ = 0;
  int64_t size_ = 0;
};

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_WORD_TABLE_H_
