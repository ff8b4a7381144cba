#pragma once

// How the blocks of one launch pass numbers to each other. The host fills a mailbox in global
// memory with one bits. A block writes a number there once, and its readers poll until they see
// anything else. The number is its own ready flag, so a message takes no fence and one trip.
//
// Blocks take tickets, and wait only for those with earlier tickets. Those have started, so there
// is no deadlock however few blocks fit on the card at once.

#include "panel.cuh"

template <bool kIsWord>
struct Unsigned {
  using Type = u32;
};
template <>
struct Unsigned<false> {
  using Type = u64;
};
using Bits = Unsigned<kIsSingle>::Type;

/// The top 32 bits alone tell whether a place is empty.
constexpr u32 kEmpty = ~0U;
NUMWEFT_DEVICE u32 top_of(Bits bits) { return bits >> (kIsSingle ? 0 : 32); }

NUMWEFT_DEVICE u32 peek(const u32* from) {
  u32 bits;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(bits) : "l"(from));
  return bits;
}
NUMWEFT_DEVICE u64 peek(const u64* from) {
  u64 bits;
  asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(bits) : "l"(from));
  return bits;
}
NUMWEFT_DEVICE void post_bits(u32* to, u32 bits) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(bits));
}
NUMWEFT_DEVICE void post_bits(u64* to, u64 bits) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(to), "l"(bits));
}

/// A NaN that would look empty becomes another.
NUMWEFT_DEVICE void post(u32* to, float x) { post_bits(to, min(__float_as_uint(x), kEmpty - 1)); }
NUMWEFT_DEVICE void post(u64* to, double x) {
  post_bits(to, bit_cast<u64>(
                    __hiloint2double(min(u32(__double2hiint(x)), kEmpty - 1), __double2loint(x))));
}

NUMWEFT_DEVICE Bits* mail_of(const PanelProblem& problem, int item) {
  char* const start = static_cast<char*>(problem.mailbox) + numweft::cuda::kMailboxHeaderBytes;
  return settled(reinterpret_cast<Bits*>(start) + item * problem.mail_stride);
}

/// Numbers the blocks from 0, in the order in which they get here.
NUMWEFT_DEVICE int take_ticket(const PanelProblem& problem) {
  __shared__ int ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(static_cast<int*>(problem.mailbox), 1) + 1;
  __syncthreads();
  return ticket;
}

/// Some numbers on their way to a thread. `place(i)` is the address of number i.
template <int kCount>
class Letter {
 public:
  /// Starts the loads, whose results need not be there yet.
  NUMWEFT_DEVICE void request(const auto& place) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits_[i] = peek(place(i));
  }

  /// Waits for the whole letter. Polling all of it is quickest, but slows the cache for others. So
  /// unless it is urgent, only its last number is polled at first.
  NUMWEFT_DEVICE void wait(bool is_urgent, const auto& place) {
    while (!has_come()) {
      while (!is_urgent && top_of(peek(place(kCount - 1))) == kEmpty) __nanosleep(40);
      request(place);
    }
  }

  NUMWEFT_DEVICE Element operator[](int i) const { return bit_cast<Element>(bits_[i]); }

 private:
  NUMWEFT_DEVICE bool has_come() const {
    u32 highest = 0;
#pragma unroll
    for (const Bits bits : bits_) highest = max(highest, top_of(bits));
    return highest != kEmpty;
  }

  Bits bits_[kCount];
};
