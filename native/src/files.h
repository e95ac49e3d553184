// This file reads a model's folder.
#pragma once

#include <filesystem>

#include "description.h"

namespace npucore {

// Returns the content of the folder's runtime.json.
Description read_description(const std::filesystem::path& folder);

// Throws an Error if one of the build's files is missing or changed.
void verify_files(const std::filesystem::path& folder, const Build& build);

}  // namespace npucore
