// Instructions that a warp executes together. Only sync_warp orders memory accesses.
#include "machine.h"

namespace emulator {

// True for the last lane to come, which performs the instruction. The others return once it has.
bool gather(const char* instruction, u32 mask, const u64* in, u64* out) {
  Warp& warp = *current->warp;
  if (!(mask >> current->lane & 1)) fail("the mask %#x of %s leaves out the lane itself", mask, instruction);
  warp.lanes[current->lane] = {current, in, out, instruction};
  warp.gathered |= 1u << current->lane;
  if (mask & warp.existing & ~warp.gathered) return suspend("the other lanes of the mask %#x", mask), false;
  for_each_lane(mask, [&](u32 lane) {
    if (warp.lanes[lane].instruction != instruction)
      fail("divergence: this lane is at %s, but lane %u is at %s", instruction, lane, warp.lanes[lane].instruction);
  });
  return true;
}

void scatter(u32 mask) {
  Warp& warp = *current->warp;
  warp.gathered &= ~mask;
  warp.runnable |= mask & warp.existing;
}

void sync_warp(u32 mask) {
  together("__syncwarp", mask, nullptr, nullptr, [&](Lanes& lanes) {
    Release release;
    for_each_lane(mask, [&](u32 lane) { release.add(lanes[lane].thread->knowledge); });
    const SharedClock released = release.take();
    for_each_lane(mask, [&](u32 lane) { lanes[lane].thread->knowledge.learned = released; });
  });
}

// `in` is the value, the lane or offset, the segment mask and clamp, and the mask of lanes.
void shuffle(Shuffle mode, const u64* in, u64* out) {
  const u32 mask = in[3] & current->warp->existing;
  together("a shuffle", mask, in, out, [&](Lanes& lanes) {
    for_each_lane(mask, [&](int lane) {
      const u64* own = lanes[lane].in;
      const int offset = own[1] & 31, segment = own[2] >> 8 & 31, bound = (lane & segment) | (own[2] & 31 & ~segment);
      const int sources[] = {(lane & segment) | (offset & ~segment), lane - offset, lane + offset, lane ^ offset};
      const bool in_range = mode == UP ? sources[mode] >= bound : sources[mode] <= bound;
      const int source = in_range ? sources[mode] : lane;
      if (!(mask >> source & 1)) fail("lane %d shuffles from lane %d, which takes no part", lane, source);
      lanes[lane].out[0] = lanes[source].in[0], lanes[lane].out[1] = in_range;
    });
  });
}

u64 reduce_warp(Operation operation, Type type, u64 value, u32 mask) {
  u64 total;
  together("a warp reduction", mask, &value, &total, [&](Lanes& lanes) {
    u64 all = value;
    for_each_lane(mask & ~(1u << current->lane),
                  [&](u32 lane) { all = compute(operation, type, 1, RN, false, all, *lanes[lane].in); });
    for_each_lane(mask, [&](u32 lane) { *lanes[lane].out = all; });
  });
  return total;
}

u32 ballot(bool predicate, u32 mask) { return reduce_warp(OR, U32, u32(predicate) << current->lane, mask); }

u32 elect(u32 mask) { return reduce_warp(MIN, U32, current->lane, mask); }

}  // namespace emulator
