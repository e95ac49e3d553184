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
  Slot(const Environment& environment, const Plan& plan, const std::vector<Session>& sessions)
      : bindings_(environment, plan, sessions) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  // Waits for a run that was started.
  ~Slot();

  void bind_input(size_t index, const void* data, size_t bytes);
  void bind_output(size_t index, void* data, size_t bytes);
  const npucore_tensor& result(size_t index) const;

  void run();
  void start();
  void wait();

 private:
  enum class State { kIdle, kRunningForCaller, kStarted, kFinished };

  std::unique_lock<std::mutex> lock_idle() const;
  std::exception_ptr run_unlocked(std::unique_lock<std::mutex>& lock);
  void serve();

  Bindings bindings_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  State state_ = State::kIdle;
  bool is_closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace npucore
