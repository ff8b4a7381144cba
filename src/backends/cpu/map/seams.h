#pragma once

// A fused `pad`, `roll` or `concat` selects among its parts by testing whether an index is
// negative. The planes at which such a test changes are its seams. Between them the outcome is
// known, so each box runs a shorter formula, with no masks and with plain vector loads.

#include "primitives/map.h"

namespace numweft::cpu {

/// Runs the task a box at a time. False if it has no seams, or if the boxes would be too small.
bool map_between_seams(const MapTask& task);

}  // namespace numweft::cpu
