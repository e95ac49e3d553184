#include "raw_files.h"

#include <filesystem>

#include "arguments.h"

namespace fs = std::filesystem;

std::string type_and_shape(const npucore_tensor& tensor) {
  std::string sizes;
  for (size_t axis = 0; axis < tensor.rank; ++axis) {
    if (axis != 0) sizes += ", ";
    sizes += tensor.shape[axis] < 0 ? "?" : std::to_string(tensor.shape[axis]);
  }
  return std::string(tensor.dtype) + " [" + sizes + "]";
}

std::ifstream open_input(const std::string& file, const npucore_tensor& tensor, int samples) {
  std::error_code failure;
  const uintmax_t size = fs::file_size(fs::u8path(file), failure);
  if (failure) throw UsageError(file + ": " + failure.message() + ". Check the path.");
  const uintmax_t wanted = uintmax_t{tensor.bytes} * static_cast<uintmax_t>(samples);
  if (size != wanted) {
    throw UsageError(file + ": has " + std::to_string(size) + " bytes, but \"" + tensor.name +
                     "\" is " + type_and_shape(tensor) + " and needs " + std::to_string(wanted) +
                     ". Save the values alone in that type, or set --samples.");
  }
  std::ifstream stream(fs::u8path(file), std::ios::binary);
  if (!stream) throw UsageError(file + ": cannot be read. Check its permissions.");
  return stream;
}

std::vector<std::ofstream> create_outputs(const std::string& folder, size_t count) {
  const fs::path root = fs::u8path(folder);
  const fs::path record = root / ".npucore-run";  // It holds the number of files that we created.
  const auto path_of = [&](size_t index) { return root / (std::to_string(index) + ".raw"); };
  size_t created = 0;
  std::ifstream(record) >> created;
  for (size_t index = created; index < count; ++index) {
    if (fs::exists(fs::symlink_status(path_of(index)))) {
      throw UsageError(
          path_of(index).u8string() +
          ": already exists, and npucore-run did not write it. Choose another folder.");
    }
  }
  fs::create_directories(root);
  // An earlier model's further outputs would pass for this one's.
  for (size_t index = 0; index < created && fs::remove(path_of(index));) ++index;
  std::ofstream(record) << count << '\n';
  std::vector<std::ofstream> files;
  for (size_t index = 0; index < count; ++index) {
    if (!files.emplace_back(path_of(index), std::ios::binary)) {
      throw UsageError(path_of(index).u8string() + ": cannot be written. Check its permissions.");
    }
  }
  return files;
}
