// This program runs and times an exported model. It uses only npucore.h, as an application would.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>

#include "arguments.h"
#include "choosing.h"
#include "npucore.h"
#include "raw_files.h"

namespace {

using Buffer = std::vector<char>;
using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void print_tensor(const char* kind, size_t index, const npucore_tensor& tensor) {
  std::cout << kind << ' ' << index << ": " << tensor.name << "  " << type_and_shape(tensor);
  if (tensor.layout[0] != '\0') std::cout << ' ' << tensor.layout;
  if (tensor.scale != 0) {
    std::cout << ", scale " << tensor.scale << ", zero point " << tensor.zero_point;
  }
  std::cout << '\n';
}

// A runner owns a buffer for each input and output, which it binds once to slot 0.
class Runner {
 public:
  Runner(npucore_model* model, npucore_frame frame)
      : model_(model),
        inputs_(npucore_describe(model)->input_count),
        outputs_(npucore_describe(model)->output_count) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      Buffer& buffer = inputs_[index];
      if (index == 0 && frame.height != 0) {
        bind_frame(frame, buffer);
        continue;
      }
      buffer.resize(npucore_input(model, index)->bytes);
      check(npucore_bind_input(model, 0, index, buffer.data(), buffer.size()));
    }
    bind_outputs();
  }

  void read(std::vector<InputFile>& files) {
    for (size_t index = 0; index < files.size(); ++index) {
      files[index].read(inputs_[index]);
    }
  }

  void run() {
    npucore_status status = npucore_run(model_, 0);
    // An output whose size depends on the data may outgrow its buffer.
    for (int attempt = 0; status == NPUCORE_ERROR_BUFFER && attempt < 8; ++attempt) {
      bind_outputs();
      status = npucore_run(model_, 0);
    }
    check(status);
  }

  void write(std::vector<std::ofstream>& files) const {
    for (size_t index = 0; index < files.size(); ++index) {
      const auto bytes = static_cast<std::streamsize>(npucore_result(model_, 0, index)->bytes);
      if (!files[index].write(outputs_[index].data(), bytes).flush()) {
        throw std::runtime_error("an output could not be written. Is the disk full?");
      }
    }
  }

 private:
  void bind_frame(npucore_frame frame, Buffer& buffer) {
    frame.pixels = &frame;  // This refuses a wrong size before any memory is set aside for it.
    check(npucore_bind_frame(model_, 0, &frame));
    const auto [rows, bytes] = frame_shape(*npucore_input(model_, 0), frame);
    buffer.resize(static_cast<size_t>(rows * bytes));
    frame.pixels = buffer.data();
    check(npucore_bind_frame(model_, 0, &frame));
  }

  void bind_outputs() {
    for (size_t index = 0; index < outputs_.size(); ++index) {
      Buffer& buffer = outputs_[index];
      buffer.resize(std::max(buffer.size(), npucore_result(model_, 0, index)->bytes));
      check(npucore_bind_output(model_, 0, index, buffer.data(), buffer.size()));
    }
  }

  npucore_model* model_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
};

void print_latency(Runner& runner, const Arguments& arguments) {
  for (int run = 0; run < arguments.warmup; ++run) runner.run();
  std::vector<double> times(static_cast<size_t>(arguments.runs));
  for (double& time : times) {
    const auto start = Clock::now();
    runner.run();
    time = milliseconds_since(start);
  }
  std::sort(times.begin(), times.end());
  const auto percentile = [&](size_t percent) { return times[times.size() * percent / 100]; };
  std::cout << "Measured over " << times.size() << " runs: p50 " << percentile(50) << " ms, p90 "
            << percentile(90) << " ms, p99 " << percentile(99) << " ms\n";
}

void start_sequence(npucore_model* model, const Arguments& arguments) {
  check(npucore_reset(model));
  for (size_t index = 0; index < npucore_describe(model)->state_count; ++index) {
    const npucore_tensor& tensor = *npucore_state(model, index);
    const auto given = arguments.input_files.find(tensor.name);
    if (given == arguments.input_files.end()) continue;
    Buffer buffer(tensor.bytes);
    InputFile(given->second, tensor, 1).read(buffer);
    check(npucore_write_state(model, index, buffer.data(), buffer.size()));
  }
}

void run_samples(npucore_model* model, const Arguments& arguments, bool is_timed) {
  const npucore_description& description = *npucore_describe(model);
  std::vector<InputFile> inputs = open_inputs(model, arguments);
  start_sequence(model, arguments);
  Runner runner(model, arguments.frame);
  std::vector<std::ofstream> outputs;
  for (int sample = 0; sample < arguments.samples; ++sample) {
    runner.read(inputs);
    if (sample == 0 && is_timed) {
      print_latency(runner, arguments);
      start_sequence(model, arguments);  // The timed runs have advanced the state.
    }
    if (arguments.output_folder.empty()) return;
    runner.run();
    if (sample == 0) outputs = create_outputs(arguments.output_folder, description.output_count);
    runner.write(outputs);
  }
}

void run(const Arguments& arguments) {
  const Model whole = open_for_inputs(arguments);
  npucore_model* model = choose_variant(whole.get(), arguments);
  const npucore_description& description = *npucore_describe(model);
  std::cout << "Executed on " << description.executed_on << ": " << description.summary << '\n';
  if (description.variant_count != 0) {
    std::cout << "Variant " << description.variant << ", of " << variant_names(model) << '\n';
  }
  const bool is_simulated = std::string(description.executed_on) == "vendor_simulator";
  if (arguments.runs != 0 && is_simulated) {
    std::cout << "Nothing is timed, since a simulator's speed says nothing about the chip's.\n";
  }
  run_samples(model, arguments, arguments.runs != 0 && !is_simulated);
  for (size_t index = 0; index < description.input_count; ++index) {
    print_tensor("input", index, *npucore_input(model, index));
  }
  for (size_t index = 0; index < description.output_count; ++index) {
    print_tensor("output", index, *npucore_result(model, 0, index));
  }
  for (size_t index = 0; index < description.state_count; ++index) {
    print_tensor("state", index, *npucore_state(model, index));
  }
}

int exit_code_of(const std::vector<std::string>& words) {
  try {
    const Arguments arguments = parse_arguments(words);
    if (arguments.wants_help) {
      std::cout << kUsage;
    } else {
      run(arguments);
    }
    return 0;
  } catch (const UsageError& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace

#ifdef _WIN32
int wmain(int count, wchar_t** words) {
  std::vector<std::string> in_utf8;
  for (int index = 1; index < count; ++index) {
    in_utf8.push_back(std::filesystem::path(words[index]).u8string());
  }
  return exit_code_of(in_utf8);
}
#else
int main(int count, char** words) {
  return exit_code_of({words + 1, words + count});
}
#endif
