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

void Slot::bind_frame(const npucore_frame& frame) {
  const auto lock = lock_idle();
  bindings_.bind_frame(frame);
}

void Slot::bind_output(size_t index, void* data, size_t bytes) {
  const auto lock = lock_idle();
  bindings_.bind_output(index, data, bytes);
}

void Slot::set_new_rows(size_t count) {
  const auto lock = lock_idle();
  bindings_.set_new_rows(count);
}

const npucore_tensor& Slot::result(size_t index) const {
  const auto lock = lock_idle();
  return bindings_.result(index);
}

void Slot::run() {
  auto lock = lock_idle();
  bindings_.prepare();
  ticket_ = state_.take_ticket();
  phase_ = Phase::kRunningForCaller;
  const std::exception_ptr failure = run_unlocked(lock);
  phase_ = Phase::kIdle;
  if (failure) std::rethrow_exception(failure);
}

void Slot::start() {
  const auto lock = lock_idle();
  bindings_.prepare();
  if (!thread_.joinable()) thread_ = std::thread(&Slot::serve, this);
  ticket_ = state_.take_ticket();  // Nothing can fail from here on, so it gets its turn.
  phase_ = Phase::kStarted;
  changed_.notify_all();
}

void Slot::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return phase_ != Phase::kStarted; });
  if (phase_ != Phase::kFinished) {
    throw Error(NPUCORE_ERROR_ARGUMENT, "this slot has no run to wait for. Start one first.");
  }
  phase_ = Phase::kIdle;
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

std::unique_lock<std::mutex> Slot::lock_idle() const {
  std::unique_lock lock(mutex_);
  if (phase_ != Phase::kIdle) {
    throw Error(NPUCORE_ERROR_BUSY,
                "this slot has a run in flight. Wait for it, or use the other.");
  }
  return lock;
}

// The phase keeps other threads from the bindings, so they get an answer without waiting.
std::exception_ptr Slot::run_unlocked(std::unique_lock<std::mutex>& lock) {
  std::exception_ptr failure;
  lock.unlock();
  try {
    const State::Turn turn(state_, ticket_);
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
    changed_.wait(lock, [&] { return phase_ == Phase::kStarted || is_closing_; });
    if (phase_ != Phase::kStarted) return;
    failure_ = run_unlocked(lock);
    phase_ = Phase::kFinished;
    changed_.notify_all();
  }
}

}  // namespace npucore
