// This file reads and writes the raw tensors of npucore-run.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "npucore.h"

// Returns the tensor's type and shape as text, such as "float32 [1, 10]".
std::string type_and_shape(const npucore_tensor& tensor);

// Opens a file that holds exactly `samples` values of the tensor.
std::ifstream open_input(const std::string& file, const npucore_tensor& tensor, int samples);

// Creates 0.raw, 1.raw and so on. It replaces only files that an earlier call created.
std::vector<std::ofstream> create_outputs(const std::string& folder, size_t count);
