#include "checkpoint/hub/transfers.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

namespace bitwright {
namespace {

constexpr std::chrono::milliseconds kBetweenSteps{100};

struct Abandoned : std::exception {};

}  // namespace

void Transfers::run(std::int64_t count, const std::function<void(std::int64_t)>& task,
                    std::string_view stage, std::string_view unit, std::int64_t total,
                    Progress& progress) {
  if (count == 0) return;
  progress.step(stage, unit, 0, total);
  std::vector<std::future<void>> workers;
  try {
    for (std::int64_t i = 0; i < std::min(count, kAtOnce); ++i) {
      workers.push_back(std::async(std::launch::async, [&] { work(count, task); }));
    }
    std::int64_t shown = 0;
    for (const std::future<void>& worker : workers) {
      for (bool ended = false; !ended;) {
        ended = worker.wait_for(kBetweenSteps) == std::future_status::ready;
        std::unique_lock lock(mutex_);
        const std::vector<std::string> notes = std::exchange(notes_, {});
        const std::int64_t done = done_;
        lock.unlock();
        for (const std::string& note : notes) progress.note(note);
        if (done > shown && done < total) progress.step(stage, unit, shown = done, total);
      }
    }
  } catch (...) {
    abandon();
    throw;
  }
  if (error_) std::rethrow_exception(error_);
  progress.step(stage, unit, total, total);
}

void Transfers::work(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  try {
    for (std::int64_t index = started_++; index < count; index = started_++) {
      advance(0);
      task(index);
    }
  } catch (...) {
    abandon();
  }
}

void Transfers::abandon() {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = std::current_exception();
  failed_.notify_all();
}

void Transfers::advance(std::int64_t units) {
  const std::scoped_lock lock(mutex_);
  if (error_) throw Abandoned();
  done_ += units;
}

void Transfers::pause(const std::string& note, double seconds) {
  std::unique_lock lock(mutex_);
  if (!error_) notes_.push_back(note);
  const auto has_failed = [&] { return error_ != nullptr; };
  if (failed_.wait_for(lock, std::chrono::duration<double>(seconds), has_failed)) throw Abandoned();
}

}  // namespace bitwright
