#pragma once

#include <string_view>

namespace numweft {

/// Makes one loaded library, the one that holds `member`, call `replacement` for the function that
/// it imports as `name`. The rest of the process is not affected.
void redirect_import(const void* member, std::string_view name, void* replacement);

}  // namespace numweft
