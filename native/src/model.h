// This file opens an exported model, and says what runs it.
#pragma once

#include "options.h"
#include "slot.h"

namespace npucore {

class Model {
 public:
  Model(const std::filesystem::path& folder, const Options& options);

  const npucore_description& describe() const { return described_; }
  const std::vector<npucore_tensor>& inputs() const { return inputs_; }
  const std::vector<npucore_tensor>& outputs() const { return outputs_; }
  Slot& slot(size_t index) const;

 private:
  void load(const std::filesystem::path& folder, const Build& build, const Options& options);
  void load_fallback(const std::filesystem::path& folder, const Options& options,
                     const std::string& cause, npucore_status status);
  void write_description();

  // Each member points into the ones above it, and is destroyed before them.
  Description description_;
  const Build* build_ = nullptr;
  Plan plan_;
  Environment* environment_ = nullptr;
  std::vector<Session> sessions_;
  std::vector<std::unique_ptr<Slot>> slots_;

  std::string fallback_cause_;
  std::string summary_;
  npucore_description described_{};
  std::vector<npucore_tensor> inputs_;
  std::vector<npucore_tensor> outputs_;
};

}  // namespace npucore
