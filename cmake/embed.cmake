# Writes the files in SOURCES into the C++ file OUTPUT, as a table of names and texts.

set(entries "")
foreach(path IN LISTS SOURCES)
  file(READ ${path} text)
  string(REGEX REPLACE "^.*/(include|kernels)/" "" name ${path})
  string(APPEND entries "      {\"${name}\", R\"numweft(${text})numweft\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"backends/gpu/runtime/sources.h\"

std::span<const numweft::gpu::EmbeddedSource> numweft::gpu::embedded_sources() {
  static constexpr EmbeddedSource kSources[] = {
${entries}  };
  return kSources;
}
")
