#pragma once

#include <string>

namespace numweft::cuda {

/// A user's source, and after it a kernel that writes down the parameters of the function `name`.
std::string with_description(const std::string& source, const std::string& name);

}  // namespace numweft::cuda
