// Groups equal words, in time that stays linear when they outgrow the cache.

#ifndef TF_OPS_UNIQUE_CPU_WORD_GROUPS_H_
#define TF_OPS_UNIQUE_CPU_WORD_GROUPS_H_

#include <cstdint>
#include <functional>

#include "tf_ops/common/cpu/parallel.h"

namespace tf_where::cpu {

// For each group, where it first occurs and how often.
struct Occurrences {
  int64_t* firsts = nullptr;
  int64_t* counts = nullptr;
};

// Says where they go, once the number of groups is known.
using OccurrencesFor = std::function<Occurrences(int64_t groups)>;

// Replaces each word by the number of its group. Groups are numbered in the
// order of their first appearance. The words must be as random as hashes.
void NumberGroups(uint64_t* words, int64_t size,
                  const OccurrencesFor& occurrences_for,
                  const Workers& workers);

// The same with no hashing, for keys that lie close together, as ids often do.
// Returns false for any others, which it leaves as they are.
bool TryToNumberCloseKeys(uint64_t* keys, int64_t size,
                          const OccurrencesFor& occurrences_for,
                          const Workers& workers);

// Whether that may succeed on `size` keys, of which these are some.
bool MayBeClose(const uint64_t* keys, int64_t count, int64_t size);

}  // namespace tf_where::cpu

#endif  // TF_OPS_UNIQUE_CPU_WORD_GROUPS_H_
