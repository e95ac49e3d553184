// This file lets one set of buffers run at a time, on the caller's thread or on its own.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "bindings.h"

namespace npucore {

class Slot {
 public:
  Slot(const Environment& environment, const Plan& plan, const std::vector<Session>& sessions,
       State& state)
      : bindings_(environment, plan, sessions, state), state_(state) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  // Waits for a run that was started.
  ~Slot();

  void bind_input(size_t index, const void* data, size_t bytes);
  void bind_frame(const npucore_frame& frame);
  void bind_output(size_t index, void* data, size_t bytes);
  void set_new_rows(size_t count);
  const npucore_tensor& result(size_t index) const;

  void run();
  void start();
  void wait();

 private:
  enum class Phase { kIdle, kRunningForCaller, kStarted, kFinished };

  std::unique_lock<std::mutex> lock_idle() const;
  std::exception_ptr run_unlocked(std::unique_lock<std::mutex>& lock);
  void serve();

  Bindings bindings_;
  State& state_;
  uint64_t ticket_ = 0;  // The place in the state's queue of the run in flight.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Phase phase_ = Phase::kIdle;
  bool is_closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace npucore
