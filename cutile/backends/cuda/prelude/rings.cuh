// The rings of shared-memory stages between the producer and the consumers, and the copies that fill them.

//: fence_async_proxy
// Orders this thread's ordinary accesses to shared memory against those of TMA and wgmma.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

//: fence_mbarrier_init
DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

//: mbarrier_init
DEVICE void mbarrier_init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}

//: mbarrier_arrive
DEVICE void mbarrier_arrive(u32 barrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

//: mbarrier_arrive_in_block
DEVICE void mbarrier_arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [a]; }"
               ::"r"(barrier), "r"(rank) : "memory");
}

//: mbarrier_arrive_expecting
DEVICE void mbarrier_arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

//: mbarrier_arrive_after_copies
DEVICE void mbarrier_arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

//: wait_for_copies
DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

//: mbarrier_wait
// A loop in C++ would cost NVRTC time for every register that is live across it.
DEVICE void mbarrier_wait(u32 barrier, u32 parity) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
               ::"r"(barrier), "r"(parity) : "memory");
#else
  asm volatile("{ .reg .pred p; again: mbarrier.test_wait.parity.shared.b64 p, [%0], %1;"
               "@!p nanosleep.u32 20; @!p bra again; }" ::"r"(barrier), "r"(parity) : "memory");
#endif
}

//: StageRing
// One role's position in a ring. The barriers are STAGES "full" ones, then STAGES "empty" ones.
template <int STAGES, int STAGE_BYTES> struct StageRing {
  u32 buffers, barriers, stage = 0, parity = 0;
  u32 to_release[2] = {};  // the "empty" barriers of the stage that was acquired last, and of the one before
  __device__ __forceinline__ void init(u32 fillers, u32 readers) const {
    UNROLL for (int s = 0; s < STAGES; s++) {
      mbarrier_init(barriers + 8 * s, fillers);
      mbarrier_init(barriers + 8 * (STAGES + s), readers);
    }
  }
  __device__ __forceinline__ u32 buffer() const { return buffers + stage * STAGE_BYTES; }
  __device__ __forceinline__ u32 full() const { return barriers + 8 * stage; }
  __device__ __forceinline__ void wait_empty() const { mbarrier_wait(full() + 8 * STAGES, parity ^ 1); }
  __device__ __forceinline__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
  __device__ __forceinline__ u32 acquire() {
    mbarrier_wait(full(), parity);
    const u32 address = buffer();
    to_release[1] = to_release[0], to_release[0] = full() + 8 * STAGES;
    advance();
    return address;
  }
};
