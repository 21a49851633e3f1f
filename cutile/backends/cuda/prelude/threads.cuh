// Counting, bounds and barriers.

//: next_count
// A counter's next value, which must not wrap past its limit.
template <class T> DEVICE T next_count(T counter, T step, T stop) {
  const bool has_next = sizeof(T) > 4 ? u64(stop) - u64(counter) > u64(step) : u32(stop) - u32(counter) > u32(step);
  return has_next ? counter + step : stop;
}

//: room_from
// How many elements of an axis lie at or after `start`, saturated. A negative start has none.
DEVICE i32 room_from(i64 start, i64 extent) {
  return u64(start) >= u64(extent) ? 0 : extent - start > 0x7fffffff ? 0x7fffffff : i32(extent - start);
}

//: room_from_tile
// The same for the start `index * STEP`, in 32 bits.
template <u32 STEP> DEVICE i32 room_from_tile(i32 index, i32 extent) {
  return u32(index) < (u32(extent) + STEP - 1) / STEP ? extent - index * i32(STEP) : 0;
}

//: is_on_one_side
// Whether the indices from `first` to `first + span` are all inside an extent, or all beyond it.
DEVICE bool is_on_one_side(i64 first, i64 span, i64 extent) { return first >= 0 && u64(extent - 1 - first) >= u64(span); }

//: prefetch_to_l2
DEVICE void prefetch_to_l2(u64 address, bool active) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p prefetch.global.L2 [%0]; }" ::"l"(address), "r"(u32(active)));
}

//: saturated_count
// A number of elements, of which there may be none or too many for an i32.
DEVICE i32 saturated_count(i64 count) { return count < 0 ? 0 : count > 0x7fffffff ? 0x7fffffff : i32(count); }

//: uniform_warp
// The shuffle tells ptxas that all lanes agree, so that what follows from it can stay in uniform registers.
DEVICE i32 uniform_warp() { return __shfl_sync(~0u, i32(threadIdx.x / 32), 0); }

//: lane_group
// The lanes that work on the same logical block as this one, where a warp runs several.
template <int THREADS> DEVICE u32 lane_group() { return ((1u << THREADS) - 1) << (threadIdx.x & (32 - THREADS)); }

//: is_elected
// True in one lane of the warp. Unless it knows that only one runs, ptxas puts each TMA copy in a loop over the lanes.
DEVICE bool is_elected() {
  u32 lane, elected;
  asm volatile("{ .reg .pred p; elect.sync %0|p, -1; selp.u32 %1, 1, 0, p; }" : "=r"(lane), "=r"(elected));
  return elected;
}

//: sync_threads
template <int BARRIER, int THREADS> DEVICE void sync_threads() {
  asm volatile("bar.sync %0, %1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
}

//: scheduling_barrier
// ptxas moves nothing across this. It is one instruction, which only a profiler notices.
DEVICE void scheduling_barrier() { asm volatile("pmevent 0;" ::: "memory"); }

//: take_turn pass_turn
// Barriers 3 and 4 are those at which the first and the second of two warpgroups wait.
DEVICE void take_turn(u32 warpgroup) { asm volatile("bar.sync %0, 256;" ::"r"(3 + warpgroup) : "memory"); }
DEVICE void pass_turn(u32 warpgroup) { asm volatile("bar.arrive %0, 256;" ::"r"(4 - warpgroup) : "memory"); }

//: rank_in_pair
// Clusters are pairs of blocks along x.
DEVICE i32 rank_in_pair() { return blockIdx.x % 2; }

//: sync_cluster
DEVICE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
//: wait_for_previous_grid
DEVICE void wait_for_previous_grid() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
//: launch_next_grid
DEVICE void launch_next_grid() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
//: shrink_registers
template <int COUNT> DEVICE void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
//: grow_registers
template <int COUNT> DEVICE void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
//: shared_memory
extern __shared__ __align__(1024) u8 shared_memory[];
//: shared_start
DEVICE u32 shared_start() { return u32(__cvta_generic_to_shared(shared_memory)); }

//: print_lock
// Keeps the lines of one printed tile together.
__device__ u32 print_lock;

//: set_print_lock
DEVICE void set_print_lock(u32 from, u32 to) {
  for (u32 found = to; found != from;)
    asm volatile("atom.acq_rel.gpu.global.cas.b32 %0, [%1], %2, %3;"
                 : "=r"(found) : "l"(u64(__cvta_generic_to_global(&print_lock))), "r"(from), "r"(to) : "memory");
}
