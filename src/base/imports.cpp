// A library calls an imported function through a slot in its global offset table (GOT). Its
// relocation tables say where each slot is.

#include "base/imports.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <span>
#include <utility>

#include "base/errors.h"

namespace numweft {
namespace {

uintptr_t dynamic_entry(const link_map& library, int64_t tag) {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

/// Whether the dynamic linker made this page read-only once it had filled its slots (RELRO).
bool is_sealed(uintptr_t page, uintptr_t page_bytes) {
  std::pair query(page, page_bytes);
  const auto visit = [](dl_phdr_info* library, size_t, void* data) {
    const auto [start, bytes] = *static_cast<decltype(query)*>(data);
    for (const Elf64_Phdr& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const uintptr_t first = library->dlpi_addr + segment.p_vaddr;
      const uintptr_t end = start + bytes;
      if (segment.p_type == PT_GNU_RELRO && first < end && end <= first + segment.p_memsz) return 1;
    }
    return 0;
  };
  return dl_iterate_phdr(visit, &query) != 0;
}

void overwrite(uintptr_t slot, void* value) {
  const auto page_bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t page = slot & -page_bytes;
  if (mprotect(std::bit_cast<void*>(page), page_bytes, PROT_READ | PROT_WRITE) != 0)
    fail<DeviceError>("the system forbids a change to a library's table of imports");
  *std::bit_cast<void**>(slot) = value;
  if (is_sealed(page, page_bytes)) mprotect(std::bit_cast<void*>(page), page_bytes, PROT_READ);
}

}  // namespace

void redirect_import(const void* member, std::string_view name, void* replacement) {
  Dl_info info{};
  void* found = nullptr;
  dladdr1(member, &info, &found, RTLD_DL_LINKMAP);
  const link_map& library = *static_cast<const link_map*>(found);
  const auto* symbols = std::bit_cast<const Elf64_Sym*>(dynamic_entry(library, DT_SYMTAB));
  const auto* names = std::bit_cast<const char*>(dynamic_entry(library, DT_STRTAB));
  for (const auto& [table, bytes] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
    const std::span relocations(std::bit_cast<const Elf64_Rela*>(dynamic_entry(library, table)),
                                dynamic_entry(library, bytes) / sizeof(Elf64_Rela));
    for (const Elf64_Rela& relocation : relocations) {
      if (name == names + symbols[ELF64_R_SYM(relocation.r_info)].st_name)
        overwrite(library.l_addr + relocation.r_offset, replacement);
    }
  }
}

}  // namespace numweft
