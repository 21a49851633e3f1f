// What surrounds a wgmma instruction (PTX ISA, "Asynchronous Warpgroup Level Matrix Instructions").

//: matrix_descriptor
DEVICE u64 matrix_descriptor(u32 address, u32 leading_bytes, u32 stride_bytes, u32 swizzle_bytes) {
  const u64 mode = swizzle_bytes == 128 ? 1 : swizzle_bytes == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | leading_bytes >> 4 << 16 | u64(stride_bytes >> 4) << 32 | mode << 62;
}

//: descriptor_at
// The address is in the low word, so no carry need be computed.
DEVICE u64 descriptor_at(u64 descriptor, u32 steps_of_16_bytes) {
  return descriptor >> 32 << 32 | u32(descriptor) + steps_of_16_bytes;
}

//: wgmma_fence
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

//: wgmma_commit
// Without the barrier, ptxas takes a function of an accumulator to be the same before and after a wgmma updates it.
DEVICE void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  scheduling_barrier();
}

//: wgmma_wait
template <int PENDING> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

//: pin_register
// Keeps the C++ compiler from moving a use or a definition of this register across this point.
DEVICE void pin_register(float& x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin_register(i32& x) { asm volatile("" : "+r"(x)::"memory"); }
DEVICE void pin_register(u32& x) { asm volatile("" : "+r"(x)::"memory"); }
