#include "primitives/linalg/spectrum.h"

#include "core/backend.h"

namespace numweft {

std::optional<Spectrum> Backend::spectrum(const SpectrumTask& /*task*/) { return std::nullopt; }

}  // namespace numweft
