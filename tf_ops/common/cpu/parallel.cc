#include "tf_ops/common/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "hwy/cache_control.h"
#include "tf_ops/common/cpu/stores.h"
#include "tf_ops/common/integers.h"

namespace tf_where::cpu {
namespace {

// About 15 us of traffic in cache, which is what waking a thread costs.
constexpr int64_t kMinBytesPerThread = int64_t{512} << 10;
// The same for a thread that is still awake. Its data takes some 3 us to pass
// between distant cores.
constexpr int64_t kMinBytesIfAwake = int64_t{96} << 10;
// The smallest range: long enough to hide its set-up and the prefetcher's.
constexpr int64_t kMinRangeBytes = int64_t{128} << 10;
// How long a thread stays awake after its work. The ops between two products of
// a model take less.
constexpr std::chrono::microseconds kLingerTime(250);
// It then goes back to its pool, which may be waiting to end.
constexpr std::chrono::milliseconds kLongestStay(20);
// Small jobs make a run if the start of each is this soon after that of the
// last, as in a graph. Calls from Python are further apart.
constexpr std::chrono::microseconds kRunPace(60);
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
    if (!is_done()) {
      std::unique_lock<std::mutex> lock(mutex_);
      has_sleeper_ = true;
      finished_.wait(lock, is_done);
    }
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
      if (done_.fetch_add(size) + size == count_ && has_sleeper_) {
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
  std::atomic<bool> has_sleeper_{false};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

// A thread's turn in a job.
struct Turn {
  std::shared_ptr<Job> job;
  int64_t thread = 0;
};

// Where threads wait, awake, for the next job of any caller.
class Bench {
 public:
  int64_t waiting() const { return waiting_.load(std::memory_order_relaxed); }

  // Gives a turn to a thread that waits. False if there is none.
  bool Offer(const Turn& turn) {
    for (int64_t i = 0; i < kSeats && waiting() > 0; ++i) {
      Seat& seat = seats_[i];
      if (!seat.Change(kWaiting, kClaimed)) continue;
      --waiting_;
      seat.turn = turn;
      seat.state = kWorking;
      return true;
    }
    return false;
  }

  // How many threads of a pool may wait here. One always goes back, so that
  // other work cannot starve.
  static int64_t SeatsFor(const Workers& workers) {
    return workers.may_linger ? std::min<int64_t>(kSeats, workers.threads - 1)
                              : 0;
  }

  // Takes the turns that are offered soon enough, if one of the first `seats`
  // is free.
  void Serve(int64_t seats) {
    for (int64_t i = 0; i < seats; ++i) {
      Seat& seat = seats_[i];
      if (!seat.Change(kFree, kWorking)) continue;
      const auto end = std::chrono::steady_clock::now() + kLongestStay;
      while (WaitOn(seat)) {
        const Turn turn = std::move(seat.turn);
        turn.job->Work(turn.thread);
        if (std::chrono::steady_clock::now() < end) continue;
        seat.state = kFree;
        break;
      }
      return;
    }
  }

 private:
  static constexpr int64_t kSeats = 64;
  // They take a few times as long as the system call.
  static constexpr int kLooksPerYield = 64;
  enum State : uint8_t { kFree, kWaiting, kClaimed, kWorking };

  struct alignas(kCacheLine) Seat {
    bool Change(State from, State to) {
      return state == from && state.compare_exchange_strong(from, to);
    }

    std::atomic<State> state{kFree};
    Turn turn;
  };

  // False if no turn came, and the seat is free again.
  bool WaitOn(Seat& seat) {
    const auto deadline = std::chrono::steady_clock::now() + kLingerTime;
    ++waiting_;
    seat.state = kWaiting;
    for (int looks = 1; seat.state != kWorking; ++looks) {
      hwy::Pause();
      if (looks % kLooksPerYield != 0) continue;
      if (std::chrono::steady_clock::now() > deadline &&
          seat.Change(kWaiting, kFree)) {
        --waiting_;
        return false;
      }
      std::this_thread::yield();  // To a caller that has no core.
    }
    return true;
  }

  Seat seats_[kSeats];
  std::atomic<int64_t> waiting_{0};
};

// Threads may still be on it when the process ends.
Bench& TheBench() {
  static Bench& bench = *new Bench();
  return bench;
}

// How many threads pay for `count` items.
int64_t ThreadsForItems(const Workers& workers, int64_t count,
                        int64_t item_bytes) {
  if (workers.threads <= 1) return 1;
  const auto with_least = [&](int64_t bytes) {
    return count / CeilDiv(bytes, std::max<int64_t>(item_bytes, 1));
  };
  int64_t threads = with_least(kMinBytesPerThread);
  if (const int64_t most = with_least(kMinBytesIfAwake); most > 1)
    threads = std::max(threads, std::min(most, 1 + TheBench().waiting()));
  return std::clamp<int64_t>(threads, 1, workers.threads);
}

// Counts a job that only a thread that is awake could share. True once a run of
// those has as much work as would have paid for waking a few.
bool EndsLongRun(int64_t bytes) {
  thread_local std::chrono::steady_clock::time_point last;
  thread_local int64_t total = 0;
  const auto now = std::chrono::steady_clock::now();
  total = now - std::exchange(last, now) < kRunPace ? total + bytes : 0;
  if (total < 4 * kMinBytesPerThread) return false;
  total = 0;
  return true;
}

}  // namespace

void ParallelFor(const Workers& workers, int64_t count, int64_t item_bytes,
                 const std::function<void(int64_t, int64_t)>& fn) {
  if (count == 0) return;
  const int64_t threads = ThreadsForItems(workers, count, item_bytes);
  if (threads == 1) {
    fn(0, count);
    return;
  }
  const auto job = std::make_shared<Job>(
      count, CeilDiv(kMinRangeBytes, std::max<int64_t>(item_bytes, 1)), threads,
      fn);
  try {
    for (int64_t i = 1; i < threads; ++i) {
      if (TheBench().Offer({job, i})) continue;
      workers.schedule([job, i, seats = Bench::SeatsFor(workers)] {
        job->Work(i);
        TheBench().Serve(seats);
      });
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // Threads that did start are using `fn`, so carry on with fewer.
  }
  job->Work(0);
  job->Wait();
}

int64_t ThreadsFor(const Workers& workers, int64_t bytes) {
  const int64_t threads = ThreadsForItems(workers, bytes, 1);
  const int64_t seats = Bench::SeatsFor(workers);
  const bool lacks_help =
      threads == 1 && seats > 0 && bytes >= 2 * kMinBytesIfAwake;
  if (lacks_help && EndsLongRun(bytes))
    workers.schedule([seats] { TheBench().Serve(seats); });
  return threads;
}

void ParallelTasks(const Workers& workers, int64_t count, int64_t task_bytes,
                   const std::function<void(TaskQueue&)>& work) {
  TaskQueue tasks(count);
  const int64_t threads = ThreadsForItems(workers, count, task_bytes);
  ParallelFor(workers, threads, kMinBytesPerThread, [&](int64_t, int64_t) {
    if (!tasks.is_empty()) work(tasks);
  });
}

}  // namespace tf_where::cpu
