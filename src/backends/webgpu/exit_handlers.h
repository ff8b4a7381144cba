#pragma once

namespace numweft::webgpu {

/// From now on, a forked child that calls `exit` runs only the handlers that it registered itself.
/// It keeps its status, and its standard streams and C files are flushed.
void keep_exit_handlers_from_children();

}  // namespace numweft::webgpu
