#ifndef TF_OPS_COMMON_CPU_PARALLEL_H_
#define TF_OPS_COMMON_CPU_PARALLEL_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory_resource>
#include <optional>

namespace tf_where::cpu {

// A borrowed thread pool, and the memory that its work may take. The default
// has only the calling thread, and the heap.
struct Workers {
  // The same memory, for work that stays on one thread.
  Workers Alone() const { return {1, nullptr, memory}; }

  int threads = 1;  // How many may work at once, the caller included.
  std::function<void(std::function<void()>)> schedule;
  std::pmr::memory_resource* memory = std::pmr::new_delete_resource();
  bool may_linger = true;  // Whether a thread may stay awake after its work.
};

// Calls `fn(begin, end)` on disjoint ranges that cover [0, count), and returns
// when all are done. An item reads and writes about `item_bytes`, which decides
// how many threads pay. The ranges depend on the number of threads, so results
// must not depend on the ranges.
//
// The caller works too and never waits for a thread that has not started, so
// this is safe on a busy pool and from inside the pool. An exception from any
// thread is thrown in the caller. A thread that has helped stays awake for a
// moment, and then helps with much smaller work too.
void ParallelFor(const Workers& workers, int64_t count, int64_t item_bytes,
                 const std::function<void(int64_t, int64_t)>& fn);

// How many threads pay for work that reads and writes about `bytes`. That
// depends on how many are awake. After a run of such work that was too small
// to wake one, this wakes one for the work that follows.
int64_t ThreadsFor(const Workers& workers, int64_t bytes);

// The numbers from 0 up to a count, each for one thread.
class TaskQueue {
 public:
  explicit TaskQueue(int64_t count) : count_(count) {}

  bool is_empty() const { return next_.load() >= count_; }
  std::optional<int64_t> Next() {
    const int64_t task = next_.fetch_add(1);
    return task < count_ ? std::optional(task) : std::nullopt;
  }

 private:
  const int64_t count_;
  std::atomic<int64_t> next_{0};
};

// `ParallelFor`, for long tasks of uneven length. Each thread calls `work`
// once, which can set up buffers and then takes tasks one by one, in order.
void ParallelTasks(const Workers& workers, int64_t count, int64_t task_bytes,
                   const std::function<void(TaskQueue&)>& work);

}  // namespace tf_where::cpu

#endif  // TF_OPS_COMMON_CPU_PARALLEL_H_
