#pragma once

namespace numweft {

/// For loops that may go on for long. It throws if the user has asked for the call to stop.
void allow_interruption();

}  // namespace numweft
