// Takes the place of base/parallel.cpp, to compute what more cores would gain. It runs each loop's
// tasks one by one and notes their CPU times, nested loops included. The libraries' own parallel
// regions have a task for each thread. Each outermost loop is then scheduled on imagined cores, and
// all between them is serial. The memory's bandwidth is taken to be no limit.

#include <dlfcn.h>
#include <omp.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <deque>
#include <queue>
#include <thread>
#include <utility>
#include <vector>

#include "base/parallel.h"

namespace bitwright {
namespace {

constexpr std::array kCores{2, 16, 64};
constexpr double kForkAndJoin = 1e-5;  // seconds for each loop

double cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

struct Task;

// Serial work, and then a loop, which may be empty.
struct Phase {
  double seconds = 0;
  std::vector<Task> loop;
};

struct Task {
  std::vector<Phase> phases;
};

double work_in(const std::vector<Task>& loop) {
  double sum = 0;
  for (const Task& task : loop) {
    for (const Phase& phase : task.phases) sum += phase.seconds + work_in(phase.loop);
  }
  return sum;
}

// A free core takes the phase that has been ready for longest, or one whose loop has just ended.
class Schedule {
 public:
  explicit Schedule(int cores) : free_(cores) {}

  double seconds_for(const std::vector<Task>& loop) {
    fork(loop, nullptr);
    double now = 0;
    while (!ready_.empty() || !running_.empty()) {
      for (; free_ > 0 && !ready_.empty(); --free_, ready_.pop_front()) {
        const Phase& phase = ready_.front()->phase();
        running_.emplace(now + phase.seconds + (phase.loop.empty() ? 0 : kForkAndJoin),
                         ready_.front());
      }
      Cursor* done = nullptr;
      std::tie(now, done) = running_.top();
      running_.pop();
      ++free_;
      fork(done->phase().loop, done);
      if (done->waiting == 0) advance(done);
    }
    return now + kForkAndJoin;
  }

 private:
  struct Cursor {
    const Task* task;
    Cursor* parent;
    std::size_t index = 0;
    std::size_t waiting = 0;  // for tasks of its phase's loop

    [[nodiscard]] const Phase& phase() const { return task->phases[index]; }
  };
  using Ending = std::pair<double, Cursor*>;

  void fork(const std::vector<Task>& loop, Cursor* parent) {
    if (parent != nullptr) parent->waiting = loop.size();
    for (const Task& task : loop) ready_.push_back(&cursors_.emplace_back(Cursor{&task, parent}));
  }

  void advance(Cursor* cursor) {
    if (++cursor->index < cursor->task->phases.size()) return ready_.push_front(cursor);
    if (cursor->parent != nullptr && --cursor->parent->waiting == 0) advance(cursor->parent);
  }

  int free_;
  std::deque<Cursor> cursors_;
  std::deque<Cursor*> ready_;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> running_;
};

// The main thread's account.
class Recorder {
 public:
  void report() {
    serial_ += cpu_seconds() - since_;
    std::printf(R"({"seconds": %f, "serial_seconds": %f, "speedups": {)", work_ + serial_, serial_);
    for (std::size_t i = 0; i < kCores.size(); ++i) {
      std::printf(R"("%d": %f%s)", kCores[i], (work_ + serial_) / (scheduled_[i] + serial_),
                  i + 1 < kCores.size() ? ", " : "}}\n");
    }
  }

  [[nodiscard]] bool is_here() const { return std::this_thread::get_id() == main_; }

  /// `run` gives the loop's tasks.
  void add_loop(const std::function<std::vector<Task>()>& run) {
    const double before = cpu_seconds() - since_;
    Task* const owner = current_;
    std::vector<Task> loop = run();
    current_ = owner;
    if (owner != nullptr) {
      owner->phases.push_back({before, std::move(loop)});
    } else {
      serial_ += before;
      work_ += work_in(loop);
      for (std::size_t i = 0; i < kCores.size(); ++i)
        scheduled_[i] += Schedule(kCores[i]).seconds_for(loop);
      loop.clear();
    }
    since_ = cpu_seconds();
  }

  void time_task(Task& task, const std::function<void()>& body) {
    current_ = &task;
    since_ = cpu_seconds();
    body();
    task.phases.push_back({cpu_seconds() - since_});
  }

 private:
  std::thread::id main_ = std::this_thread::get_id();
  Task* current_ = nullptr;
  double since_ = 0;
  double serial_ = 0;
  double work_ = 0;
  std::array<double, kCores.size()> scheduled_{};
};

Recorder recorder;
thread_local int threads_asked = omp_get_max_threads();

struct Region {
  void (*body)(void*);
  void* data;
  std::vector<double> seconds;  // by thread
};

void run_timed(void* given) {
  auto& region = *static_cast<Region*>(given);
  const double start = cpu_seconds();
  region.body(region.data);
  region.seconds[omp_get_thread_num()] = cpu_seconds() - start;
}

}  // namespace

void set_thread_count(int threads) { omp_set_num_threads(threads_asked = threads); }

int thread_count() { return threads_asked; }

// Inside a task the libraries get one thread, as they do inside a real team.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (count <= 1 || !recorder.is_here()) {
    for (std::int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  recorder.add_loop([&] {
    const int before = omp_get_max_threads();
    omp_set_num_threads(1);
    std::vector<Task> tasks(count);
    for (std::int64_t i = 0; i < count; ++i) recorder.time_task(tasks[i], [&] { body(i); });
    omp_set_num_threads(before);
    return tasks;
  });
}

/// How the program ends, which runs no destructor.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void _Exit(int status) noexcept {
  recorder.report();
  std::fflush(stdout);
  _exit(status);
}

/// What GCC compiles `omp parallel` to, in LibTorch and oneDNN.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] void GOMP_parallel(void (*body)(void*), void* data,
                                                             unsigned threads, unsigned flags) {
  static const auto real = reinterpret_cast<decltype(&GOMP_parallel)>(dlsym(RTLD_NEXT, __func__));
  if (!recorder.is_here() || omp_in_parallel() != 0) return real(body, data, threads, flags);
  recorder.add_loop([&] {
    Region region{body, data, std::vector<double>(std::max<int>(threads, omp_get_max_threads()))};
    real(run_timed, &region, threads, flags);
    std::vector<Task> tasks;
    tasks.reserve(region.seconds.size());
    for (const double seconds : region.seconds) tasks.push_back({{{seconds}}});
    return tasks;
  });
}

}  // namespace bitwright
