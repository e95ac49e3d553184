// This file is the C interface. No exception gets past it.
#include <array>
#include <cstdio>
#include <new>

#include "error.h"
#include "model.h"
#include "npucore.h"

struct npucore_model : npucore::Model {
  using Model::Model;
};

namespace {

using npucore::Error;

// It has a fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 2048> last_error;

npucore_status fail(npucore_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

template <typename Work>
npucore_status guarded(Work work) noexcept {
  try {
    work();
    return NPUCORE_OK;
  } catch (const Error& error) {
    return fail(error.status(), error.what());
  } catch (const std::exception& error) {
    return fail(NPUCORE_ERROR_SYSTEM, error.what());
  } catch (...) {
    return fail(NPUCORE_ERROR_SYSTEM, "a library failed without saying why.");
  }
}

const npucore_model& opened(const npucore_model* model) {
  if (model == nullptr) throw Error(NPUCORE_ERROR_ARGUMENT, "the model is null. Open one first.");
  return *model;
}

const npucore_tensor* tensor_at(const std::vector<npucore_tensor>& tensors, size_t index) {
  if (index >= tensors.size()) throw Error(NPUCORE_ERROR_ARGUMENT, "no tensor has this index.");
  return &tensors[index];
}

}  // namespace

npucore_status npucore_open(const char* folder, const npucore_options* options,
                            npucore_model** model) {
  if (model != nullptr) *model = nullptr;
  if (folder == nullptr || model == nullptr) {
    return fail(NPUCORE_ERROR_ARGUMENT, "the folder and the place for the model must not be null.");
  }
  return guarded([&] {
    *model = new npucore_model(std::filesystem::u8path(folder), npucore::read_options(options));
  });
}

void npucore_close(npucore_model* model) {
  delete model;
}

const npucore_description* npucore_describe(const npucore_model* model) {
  const npucore_description* description = nullptr;
  guarded([&] { description = &opened(model).describe(); });
  return description;
}

const npucore_tensor* npucore_input(const npucore_model* model, size_t index) {
  const npucore_tensor* tensor = nullptr;
  guarded([&] { tensor = tensor_at(opened(model).inputs(), index); });
  return tensor;
}

const npucore_tensor* npucore_output(const npucore_model* model, size_t index) {
  const npucore_tensor* tensor = nullptr;
  guarded([&] { tensor = tensor_at(opened(model).outputs(), index); });
  return tensor;
}

const npucore_tensor* npucore_result(const npucore_model* model, size_t slot, size_t index) {
  const npucore_tensor* tensor = nullptr;
  guarded([&] { tensor = &opened(model).slot(slot).result(index); });
  return tensor;
}

npucore_status npucore_bind_input(npucore_model* model, size_t slot, size_t index, const void* data,
                                  size_t bytes) {
  return guarded([&] { opened(model).slot(slot).bind_input(index, data, bytes); });
}

npucore_status npucore_bind_output(npucore_model* model, size_t slot, size_t index, void* data,
                                   size_t bytes) {
  return guarded([&] { opened(model).slot(slot).bind_output(index, data, bytes); });
}

npucore_status npucore_run(npucore_model* model, size_t slot) {
  return guarded([&] { opened(model).slot(slot).run(); });
}

npucore_status npucore_start(npucore_model* model, size_t slot) {
  return guarded([&] { opened(model).slot(slot).start(); });
}

npucore_status npucore_wait(npucore_model* model, size_t slot) {
  return guarded([&] { opened(model).slot(slot).wait(); });
}

const char* npucore_last_error() {
  return last_error.data();
}
