#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"

namespace numweft::gpu {

/// What `compile` gives, from the disk if it has been run before. `key` holds everything that the
/// result depends on. A cache that is damaged, full or read-only costs only time.
std::string cached_on_disk(std::string_view key, FunctionRef<std::string()> compile);

}  // namespace numweft::gpu
