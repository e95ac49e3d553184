// This file loads one part of a model into ONNX Runtime.
#pragma once

#include "description.h"
#include "environment.h"
#include "options.h"

namespace npucore {

class Session {
 public:
  Session(Environment& environment, const std::filesystem::path& folder, const Part& part,
          const Options& options);

  // Returns "device", "host" or "vendor_simulator".
  const char* executed_on() const { return executed_on_; }

  // Takes the values in the order of the part's ports. It makes each output that is null.
  void run(const OrtValue* const* inputs, OrtValue** outputs) const;

 private:
  void require_ports(const std::vector<Port>& ports, bool are_inputs) const;

  Environment& environment_;
  const Part& part_;
  Owned<OrtSession> session_;
  const char* executed_on_ = nullptr;
  std::vector<const char*> input_names_;
  std::vector<const char*> output_names_;
};

}  // namespace npucore
