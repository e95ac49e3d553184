#include "slot.h"

#include <utility>

#include "error.h"

namespace npucore {

Slot::~Slot() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Slot::bind_input(size_t index, const void* data, size_t bytes) {
  const auto lock = lock_idle();
  bindings_.bind_input(index, data, bytes);
}

void Slot::bind_output(size_t index, void* data, size_t bytes) {
  const auto lock = lock_idle();
  bindings_.bind_output(index, data, bytes);
}

const npucore_tensor& Slot::result(size_t index) const {
  const auto lock = lock_idle();
  return bindings_.result(index);
}

void Slot::run() {
  auto lock = lock_idle();
  bindings_.prepare();
  state_ = State::kRunningForCaller;
  const std::exception_ptr failure = run_unlocked(lock);
  state_ = State::kIdle;
  if (failure) std::rethrow_exception(failure);
}

void Slot::start() {
  const auto lock = lock_idle();
  bindings_.prepare();
  if (!thread_.joinable()) thread_ = std::thread(&Slot::serve, this);
  state_ = State::kStarted;
  changed_.notify_all();
}

void Slot::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return state_ != State::kStarted; });
  if (state_ != State::kFinished) {
    throw Error(NPUCORE_ERROR_ARGUMENT, "this slot has no run to wait for. Start one first.");
  }
  state_ = State::kIdle;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

std::unique_lock<std::mutex> Slot::lock_idle() const {
  std::unique_lock lock(mutex_);
  if (state_ != State::kIdle) {
    throw Error(NPUCORE_ERROR_BUSY,
                "this slot has a run in flight. Wait for it, or use the other.");
  }
  return lock;
}

// The state keeps other threads from the bindings, so they get an answer without waiting.
std::exception_ptr Slot::run_unlocked(std::unique_lock<std::mutex>& lock) {
  std::exception_ptr failure;
  lock.unlock();
  try {
    bindings_.run();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  return failure;
}

void Slot::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return state_ == State::kStarted || is_closing_; });
    if (state_ != State::kStarted) return;
    failure_ = run_unlocked(lock);
    state_ = State::kFinished;
    changed_.notify_all();
  }
}

}  // namespace npucore
