#include "tf_ops/common/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"

namespace tf_where::cpu {
namespace {

// About 15 us of traffic in cache, which is what waking a thread costs.
constexpr int64_t kMinBytesPerThread = int64_t{512} << 10;
// The smallest range: long enough to hide its set-up and the prefetcher's.
constexpr int64_t kMinRangeBytes = int64_t{128} << 10;
// The last range of another thread usually ends within this time, and sooner
// than a sleeping caller would wake.
constexpr std::chrono::microseconds kSpinTime(100);

// Each thread starts on a slice of its own, and then helps with the others. So
// from call to call, the same data mostly meets the same core and its cache.
class Job {
 public:
  Job(int64_t count, int64_t min_range, int64_t threads,
      const std::function<void(int64_t, int64_t)>& fn)
      : count_(count), min_range_(min_range), fn_(fn), slices_(threads) {
    for (int64_t i = 0; i < threads; ++i) {
      slices_[i].next = count / threads * i;
      slices_[i].end = i + 1 == threads ? count : count / threads * (i + 1);
    }
  }

  void Work(int64_t thread) {
    for (size_t i = 0; i < slices_.size(); ++i) {
      WorkOn(slices_[(thread + i) % slices_.size()]);
    }
  }

  void Wait() {
    const auto is_done = [this] { return done_.load() == count_; };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (!is_done() && std::chrono::steady_clock::now() < deadline) {
    }
    std::unique_lock<std::mutex> lock(mutex_);
    finished_.wait(lock, is_done);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct alignas(kCacheLine) Slice {
    std::atomic<int64_t> next;
    int64_t end;
  };

  // Takes ranges until none is left. They shrink as the work runs out, so that
  // threads stream for long and still finish together.
  void WorkOn(Slice& slice) {
    int64_t begin = slice.next.load();
    while (begin < slice.end) {
      const int64_t left = slice.end - begin;
      const int64_t size = std::min(left, std::max(min_range_, left / 4));
      if (!slice.next.compare_exchange_weak(begin, begin + size)) continue;
      try {
        fn_(begin, begin + size);
      } catch (...) {
        const std::scoped_lock lock(mutex_);
        error_ = std::current_exception();
      }
      if (done_.fetch_add(size) + size == count_) {
        const std::scoped_lock lock(mutex_);
        finished_.notify_one();
      }
      begin = slice.next.load();
    }
  }

  const int64_t count_;
  const int64_t min_range_;
  // Dangles once all ranges are done. A thread that starts later finds none.
  const std::function<void(int64_t, int64_t)>& fn_;
  std::vector<Slice> slices_;
  std::atomic<int64_t> done_{0};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

}  // namespace

void ParallelFor(const Workers& workers, int64_t count, int64_t item_bytes,
                 const std::function<void(int64_t, int64_t)>& fn) {
  if (count == 0) return;
  item_bytes = std::max<int64_t>(item_bytes, 1);
  const int64_t threads = std::min<int64_t>(
      workers.threads, count / CeilDiv(kMinBytesPerThread, item_bytes));
  if (threads <= 1) {
    fn(0, count);
    return;
  }
  const auto job = std::make_shared<Job>(
      count, CeilDiv(kMinRangeBytes, item_bytes), threads, fn);
  try {
    for (int64_t i = 1; i < threads; ++i) {
      workers.schedule([job, i] { job->Work(i); });
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // Threads that did start are using `fn`, so carry on with fewer.
  }
  job->Work(0);
  job->Wait();
}

int64_t ThreadsFor(const Workers& workers, int64_t bytes) {
  return std::clamp<int64_t>(bytes / kMinBytesPerThread, 1,
                             std::max(workers.threads, 1));
}

void ParallelTasks(const Workers& workers, int64_t count, int64_t task_bytes,
                   const std::function<void(TaskQueue&)>& work) {
  TaskQueue tasks(count);
  const int64_t per_thread =
      CeilDiv(kMinBytesPerThread, std::max<int64_t>(task_bytes, 1));
  const int64_t threads =
      std::clamp<int64_t>(count / per_thread, 1, std::max(workers.threads, 1));
  ParallelFor(workers, threads, kMinBytesPerThread, [&](int64_t, int64_t) {
    if (!tasks.is_empty()) work(tasks);
  });
}

}  // namespace tf_where::cpu
