# Writes the files in SOURCES into the C++ file OUTPUT, as the table that NVRTC includes from.

set(entries "")
foreach(path IN LISTS SOURCES)
  file(READ ${path} text)
  string(REGEX REPLACE "^.*/(include|kernels)/" "" name ${path})
  string(APPEND entries "      {\"${name}\", R\"numweft(${text})numweft\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"backends/cuda/sources.h\"

std::span<const numweft::cuda::EmbeddedSource> numweft::cuda::embedded_sources() {
  static constexpr EmbeddedSource kSources[] = {
${entries}  };
  return kSources;
}
")
