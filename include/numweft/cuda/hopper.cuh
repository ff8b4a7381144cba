#pragma once

// Hopper's instructions for matrix kernels: barriers, the tensor memory accelerator (TMA), clusters
// and warpgroup products (wgmma). It includes nothing, and compiles under NVRTC and nvcc for
// sm_90a.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900
#error "hopper.cuh needs a Hopper card (sm_90a); on this one, use mma.sync and cp.async"
#endif

#define NUMWEFT_HOPPER __device__ __forceinline__

namespace numweft::hopper {

/// A byte address in this block's shared memory.
using SharedAddress = unsigned;

NUMWEFT_HOPPER SharedAddress shared_address(const void* pointer) {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(pointer));
}

// Clusters and warp roles

/// This block's number in its cluster.
NUMWEFT_HOPPER unsigned cluster_rank() {
  unsigned rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// Waits for every thread of the cluster.
NUMWEFT_HOPPER void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// Waits until `threads` threads have reached or signalled the block's barrier `id`, from 1 to 15.
NUMWEFT_HOPPER void named_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
NUMWEFT_HOPPER void named_signal(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// A whole warpgroup gives up registers, or takes those that another gave up.
template <int kRegisters>
NUMWEFT_HOPPER void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
NUMWEFT_HOPPER void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Barriers

/// Makes this thread's writes to shared memory visible to TMA and wgmma.
NUMWEFT_HOPPER void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// An mbarrier: eight bytes of shared memory that count arrivals and transferred bytes. When all
/// that are expected have come, the phase flips.
struct Barrier {
  SharedAddress address;

  /// Follow this with `publish_barriers`, and then synchronise all the threads that use the
  /// barrier.
  NUMWEFT_HOPPER void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  NUMWEFT_HOPPER void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// Arrives at the barrier that has this address in block `rank` of the cluster.
  NUMWEFT_HOPPER void arrive_in(unsigned rank) const {
    asm volatile(
        "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        " mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(address),
        "r"(rank)
        : "memory");
  }
  /// Arrives, and makes the phase wait for `bytes` from TMA as well.
  NUMWEFT_HOPPER void arrive_expecting(unsigned bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  /// Waits for the end of a phase of this parity. On a new barrier, parity 1 counts as ended.
  NUMWEFT_HOPPER void wait(unsigned parity) const {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        " @!done bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

NUMWEFT_HOPPER void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_async();
}

// TMA

/// Describes an array of four dimensions, and the box that one copy moves. Pass it to the kernel as
/// a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

/// The corner of a box, innermost dimension first. Outside the array, a load gives zeros and a
/// store does nothing.
struct Corner {
  int x;
  int y = 0;
  int z = 0;
  int w = 0;
};

NUMWEFT_HOPPER void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts a copy of a box, whose bytes are counted at `done`.
NUMWEFT_HOPPER void load_box(SharedAddress to, const TensorMap& map, Corner at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// Like `load_box`, but multicasts to each block of the cluster that has a bit in `blocks`. Every
/// such block uses the same `to` and `done` addresses in its own shared memory.
NUMWEFT_HOPPER void multicast_box(SharedAddress to, const TensorMap& map, Corner at, Barrier done,
                                  unsigned short blocks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(blocks)
      : "memory");
}

/// Like `load_box`, from an im2col map of [images, height, width, channels]. It loads the channels
/// of a run of pixels from `at` on, each displaced by the filter offsets `right` and `down`.
NUMWEFT_HOPPER void load_pixels(SharedAddress to, const TensorMap& map, Corner at,
                                unsigned short right, unsigned short down, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(done.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(right),
      "h"(down)
      : "memory");
}

/// Starts a TMA store of a box from shared memory. The threads that wrote the box must have called
/// `fence_async`.
NUMWEFT_HOPPER void store_box(const TensorMap& map, Corner at, SharedAddress from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(from), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// Like `store_box`, for what will not soon be read. The L2 cache gives it up first.
NUMWEFT_HOPPER void store_box_streaming(const TensorMap& map, Corner at, SharedAddress from) {
  asm volatile(
      "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint"
      " [%0, {%2, %3, %4, %5}], [%1], policy;}"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(from), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// Waits until all but the last `kPending` of this thread's stores have read their boxes.
template <int kPending>
NUMWEFT_HOPPER void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// wgmma

/// `kTf32` is float32 in memory, of which the low 13 bits are ignored.
enum class Input { kFloat16, kBfloat16, kFloat8E4m3, kFloat8E5m2, kInt8, kUint8, kTf32 };

/// Which index of an operand runs along its 128-byte rows in shared memory: k (`kDepth`, K-major),
/// or m or n (`kOuter`, MN-major). Only inputs of 16 bits have the choice.
enum class Major { kDepth, kOuter };

/// A wgmma matrix descriptor. The operand lies in shared memory in rows of 128 bytes, swizzled as
/// TMA's 128-byte mode leaves them, from an address that is a multiple of 1024.
struct Descriptor {
  unsigned long long bits;

  /// `between_boxes` matters to `Major::kOuter` alone: the bytes from 64 columns to the next 64.
  NUMWEFT_HOPPER static Descriptor at(SharedAddress address, unsigned between_boxes = 16) {
    constexpr unsigned long long kBetweenEightRows = 1024;
    constexpr unsigned long long kSwizzle128 = 1;
    return {((address & 0x3FFFF) >> 4 | between_boxes >> 4 << 16) | kBetweenEightRows >> 4 << 32 |
            kSwizzle128 << 62};
  }
  NUMWEFT_HOPPER Descriptor operator+(unsigned bytes) const { return {bits + (bytes >> 4)}; }
};

/// Call this before a warpgroup's first wgmma, and after anything else has touched its accumulator
/// registers.
NUMWEFT_HOPPER void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes a group of products.
NUMWEFT_HOPPER void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until all but the last `kPending` groups have finished.
template <int kPending>
NUMWEFT_HOPPER void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving reads of `sums` above the wait that comes before this.
template <int kCount>
NUMWEFT_HOPPER void acquire(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <class Integer, int kCount>
NUMWEFT_HOPPER void acquire(Integer (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

/// `Wgmma<input, n>::multiply(sums, a, b, accumulate)` starts sums (+)= a @ b, of 64 by n, over 32
/// bytes of k. Thread t of the warpgroup holds, in sums[4j] to sums[4j + 3], the columns
/// 8j + 2(t % 4) and the next, of the row 16(t / 32) + (t % 32) / 4 and of the one 8 below it.
/// Sums are float, or int for integers. Those of 8-bit floats keep only about 14 bits.
///
/// With inputs of 16 bits, `a` may be four registers, which hold pairs where sums[0] to sums[7]
/// would. They must not change until the product has finished.
template <Input kInput, int kColumns>
struct Wgmma;

// If the accumulators are touched while a wgmma runs, the compiler inserts waits of its own, and
// CUDA 13.0 can put them in the wrong place. The library then compiles again with this macro
// defined, which makes each wgmma wait for its own completion.
#ifdef NUMWEFT_SERIAL_WGMMA
#define NUMWEFT_WGMMA_START "wgmma.fence.sync.aligned; wgmma.mma_async"
#define NUMWEFT_WGMMA_END "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;}"
#else
#define NUMWEFT_WGMMA_START "wgmma.mma_async"
#define NUMWEFT_WGMMA_END ";}"
#endif

// clang-format off
#define NUMWEFT_SLOTS_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NUMWEFT_SLOTS_64 NUMWEFT_SLOTS_32 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NUMWEFT_SLOTS_96 NUMWEFT_SLOTS_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NUMWEFT_SLOTS_128 NUMWEFT_SLOTS_96 ", " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define NUMWEFT_SUMS_4(as, i) as(sums[i]), as(sums[i + 1]), as(sums[i + 2]), as(sums[i + 3])
#define NUMWEFT_SUMS_16(as, i) NUMWEFT_SUMS_4(as, i), NUMWEFT_SUMS_4(as, i + 4), \
  NUMWEFT_SUMS_4(as, i + 8), NUMWEFT_SUMS_4(as, i + 12)
#define NUMWEFT_SUMS_32(as) NUMWEFT_SUMS_16(as, 0), NUMWEFT_SUMS_16(as, 16)
#define NUMWEFT_SUMS_64(as) NUMWEFT_SUMS_32(as), NUMWEFT_SUMS_16(as, 32), NUMWEFT_SUMS_16(as, 48)
#define NUMWEFT_SUMS_96(as) NUMWEFT_SUMS_64(as), NUMWEFT_SUMS_16(as, 64), NUMWEFT_SUMS_16(as, 80)
#define NUMWEFT_SUMS_128(as) NUMWEFT_SUMS_96(as), NUMWEFT_SUMS_16(as, 96), NUMWEFT_SUMS_16(as, 112)

// The operands after the sums: the two descriptors, whether to accumulate, and the two layouts.
// Then the same where a is in registers, and has no layout.
#define NUMWEFT_AFTER_32 "%32, %33", "%34", ", %35, %36", \
  "{%32, %33, %34, %35}, %36", "%37", ", %38"
#define NUMWEFT_AFTER_64 "%64, %65", "%66", ", %67, %68", \
  "{%64, %65, %66, %67}, %68", "%69", ", %70"
#define NUMWEFT_AFTER_96 "%96, %97", "%98", ", %99, %100", \
  "{%96, %97, %98, %99}, %100", "%101", ", %102"
#define NUMWEFT_AFTER_128 "%128, %129", "%130", ", %131, %132", \
  "{%128, %129, %130, %131}, %132", "%133", ", %134"

// The three forms of the instruction: the sums' type and constraint, whether it takes layouts, and
// how it ends.
#define NUMWEFT_FORM_16_BIT float, "+f", true, NUMWEFT_SCALES_AND_LAYOUTS
#define NUMWEFT_FORM_FLOAT float, "+f", false, NUMWEFT_SCALES
#define NUMWEFT_FORM_INTEGER int, "+r", false, NUMWEFT_NOTHING
#define NUMWEFT_SCALES_AND_LAYOUTS(layouts) ", 1, 1" layouts
#define NUMWEFT_SCALES(layouts) ", 1, 1"
#define NUMWEFT_NOTHING(layouts) ""

#define NUMWEFT_DEFINE_WGMMA(input, columns, instruction, slots, operands, descriptors, flag,      \
                             layouts, held_factors, held_flag, held_layout, Sum, constraint,       \
                             takes_layouts, ending)                                                \
  template <>                                                                                      \
  struct Wgmma<Input::input, columns> {                                                            \
    template <Major kA = Major::kDepth, Major kB = Major::kDepth>                                  \
    NUMWEFT_HOPPER static void multiply(Sum (&sums)[columns / 2], Descriptor a, Descriptor b,      \
                                        bool accumulate) {                                         \
      static_assert(takes_layouts || (kA == Major::kDepth && kB == Major::kDepth),                 \
                    "only inputs of 16 bits can be transposed");                                   \
      asm volatile("{.reg .pred p; setp.ne.b32 p, " flag ", 0; " NUMWEFT_WGMMA_START               \
                   ".sync.aligned." instruction " {" slots "}, " descriptors ", p"                 \
                   ending(layouts) NUMWEFT_WGMMA_END                                               \
                   : operands(constraint)                                                          \
                   : "l"(a.bits), "l"(b.bits), "r"(int{accumulate}), "n"(static_cast<int>(kA)),    \
                     "n"(static_cast<int>(kB)));                                                   \
    }                                                                                              \
    template <Major kB = Major::kDepth>                                                            \
    NUMWEFT_HOPPER static void multiply(Sum (&sums)[columns / 2], const unsigned (&a)[4],          \
                                        Descriptor b, bool accumulate) {                           \
      static_assert(takes_layouts || kB != kB, "only inputs of 16 bits can be registers");         \
      asm volatile("{.reg .pred p; setp.ne.b32 p, " held_flag ", 0; " NUMWEFT_WGMMA_START          \
                   ".sync.aligned." instruction " {" slots "}, " held_factors ", p"                \
                   ending(held_layout) NUMWEFT_WGMMA_END                                           \
                   : operands(constraint)                                                          \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits),                      \
                     "r"(int{accumulate}), "n"(static_cast<int>(kB)));                             \
    }                                                                                              \
  }
#define NUMWEFT_EXPAND(macro, ...) macro(__VA_ARGS__)
#define NUMWEFT_WGMMA(input, columns, count, form, instruction)                                    \
  NUMWEFT_EXPAND(NUMWEFT_DEFINE_WGMMA, input, columns, instruction, NUMWEFT_SLOTS_##count,         \
                 NUMWEFT_SUMS_##count, NUMWEFT_AFTER_##count, NUMWEFT_FORM_##form)

NUMWEFT_WGMMA(kFloat16, 64, 32, 16_BIT, "m64n64k16.f32.f16.f16");
NUMWEFT_WGMMA(kFloat16, 128, 64, 16_BIT, "m64n128k16.f32.f16.f16");
NUMWEFT_WGMMA(kFloat16, 192, 96, 16_BIT, "m64n192k16.f32.f16.f16");
NUMWEFT_WGMMA(kFloat16, 256, 128, 16_BIT, "m64n256k16.f32.f16.f16");
NUMWEFT_WGMMA(kBfloat16, 64, 32, 16_BIT, "m64n64k16.f32.bf16.bf16");
NUMWEFT_WGMMA(kBfloat16, 128, 64, 16_BIT, "m64n128k16.f32.bf16.bf16");
NUMWEFT_WGMMA(kBfloat16, 192, 96, 16_BIT, "m64n192k16.f32.bf16.bf16");
NUMWEFT_WGMMA(kBfloat16, 256, 128, 16_BIT, "m64n256k16.f32.bf16.bf16");
NUMWEFT_WGMMA(kFloat8E4m3, 64, 32, FLOAT, "m64n64k32.f32.e4m3.e4m3");
NUMWEFT_WGMMA(kFloat8E4m3, 128, 64, FLOAT, "m64n128k32.f32.e4m3.e4m3");
NUMWEFT_WGMMA(kFloat8E4m3, 192, 96, FLOAT, "m64n192k32.f32.e4m3.e4m3");
NUMWEFT_WGMMA(kFloat8E4m3, 256, 128, FLOAT, "m64n256k32.f32.e4m3.e4m3");
NUMWEFT_WGMMA(kFloat8E5m2, 64, 32, FLOAT, "m64n64k32.f32.e5m2.e5m2");
NUMWEFT_WGMMA(kFloat8E5m2, 128, 64, FLOAT, "m64n128k32.f32.e5m2.e5m2");
NUMWEFT_WGMMA(kFloat8E5m2, 192, 96, FLOAT, "m64n192k32.f32.e5m2.e5m2");
NUMWEFT_WGMMA(kFloat8E5m2, 256, 128, FLOAT, "m64n256k32.f32.e5m2.e5m2");
NUMWEFT_WGMMA(kInt8, 64, 32, INTEGER, "m64n64k32.s32.s8.s8");
NUMWEFT_WGMMA(kInt8, 128, 64, INTEGER, "m64n128k32.s32.s8.s8");
NUMWEFT_WGMMA(kInt8, 192, 96, INTEGER, "m64n192k32.s32.s8.s8");
NUMWEFT_WGMMA(kInt8, 256, 128, INTEGER, "m64n256k32.s32.s8.s8");
NUMWEFT_WGMMA(kUint8, 64, 32, INTEGER, "m64n64k32.s32.u8.u8");
NUMWEFT_WGMMA(kUint8, 128, 64, INTEGER, "m64n128k32.s32.u8.u8");
NUMWEFT_WGMMA(kUint8, 192, 96, INTEGER, "m64n192k32.s32.u8.u8");
NUMWEFT_WGMMA(kUint8, 256, 128, INTEGER, "m64n256k32.s32.u8.u8");
NUMWEFT_WGMMA(kTf32, 64, 32, FLOAT, "m64n64k8.f32.tf32.tf32");
NUMWEFT_WGMMA(kTf32, 128, 64, FLOAT, "m64n128k8.f32.tf32.tf32");
NUMWEFT_WGMMA(kTf32, 192, 96, FLOAT, "m64n192k8.f32.tf32.tf32");
NUMWEFT_WGMMA(kTf32, 256, 128, FLOAT, "m64n256k8.f32.tf32.tf32");
// clang-format on

}  // namespace numweft::hopper
