#pragma once

namespace numweft {

/// Long-running loops call this regularly. It throws if the user has asked for the call to stop.
void allow_interruption();

}  // namespace numweft
