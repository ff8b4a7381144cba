#pragma once

namespace numweft::python {

/// Lets Ctrl-C stop long calls, and makes the interpreter's exit safe beside daemon threads.
void watch_signals_and_exit();

}  // namespace numweft::python
