// Tiled copies between global and shared memory.
#include "machine.h"

namespace emulator {

// What the stand-in driver encodes. tensor_maps.py mirrors it. Axes are innermost first.
struct TensorMap {
  u64 address, extents[5], stride_bytes[5];
  u32 box[5], rank, swizzle_bytes;
  u16 rounds_to_tf32, nan_fill;

  u32 element_bytes() const { return stride_bytes[0]; }
  u32 row_bytes() const { return box[0] * element_bytes(); }
  u32 row_count() const { return box[1] * box[2] * box[3] * box[4]; }
};

constexpr u32 PIECE_BYTES = 16;

static const TensorMap& tensor_map(u64 address) {
  if (address - u64(launch->parameters) >= launch->parameter_bytes || address % 64)
    fail("a tensor map must be a __grid_constant__ parameter, not a copy of one");
  return *reinterpret_cast<const TensorMap*>(address);
}

void prefetch_tensor_map(u64 address) { tensor_map(address); }

static const TensorMap& checked_map(u64 address, int rank, u32 shared_address, const u64* corner) {
  const TensorMap& map = tensor_map(address);
  if (map.rank != u32(rank)) fail("a %dd copy uses a tensor map of rank %u", rank, map.rank);
  if (shared_address % 128)
    fail("misaligned TMA box at %s, which needs a multiple of 128", place(SHARED, shared_address).c_str());
  if (u32(corner[0]) * map.element_bytes() % PIECE_BYTES)
    fail("illegal instruction: the inner coordinate %d is not a multiple of 16 bytes", int(corner[0]));
  return map;
}

// Calls `visit(shared address, global address, bytes inside the array)` for every 16 bytes of the box.
template <class Visit> static void visit_box(const TensorMap& map, u32 shared_address, const u64* corner, Visit visit) {
  const u32 pitch = std::max(map.row_bytes(), map.swizzle_bytes);
  for (u32 row = 0; row < map.row_count(); row++) {
    u64 row_address = map.address;
    bool inside = true;
    for (u32 axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const u64 index = i64(int(corner[axis])) + rest % map.box[axis];
      inside &= index < map.extents[axis], row_address += index * map.stride_bytes[axis];
    }
    for (u32 byte = 0; byte < map.row_bytes(); byte += PIECE_BYTES) {
      const i64 first = i64(int(corner[0])) * map.element_bytes() + byte,
                left = map.extents[0] * map.element_bytes() - first;
      const u32 valid = inside && first >= 0 ? std::clamp<i64>(left, 0, PIECE_BYTES) : 0;
      visit(swizzled(shared_address + row * pitch + byte, map.swizzle_bytes), row_address + first, valid);
    }
  }
}

static void load_box(const TensorMap& map, u32 to, const u64* corner, u32 mbarrier) {
  if (to >> RANK_SHIFT != mbarrier >> RANK_SHIFT)
    fail("a TMA load must signal an mbarrier in the block that it writes");
  const Access write = start_tma_load(mbarrier, map.row_bytes() * map.row_count());
  Access read = write;
  read.writes = false;
  visit_box(map, to, corner, [&](u32 shared_address, u64 global_address, u32 valid) {
    u8* piece = access_shared(SHARED_CLUSTER, shared_address, PIECE_BYTES, write);
    std::fill_n(reinterpret_cast<u16*>(piece), PIECE_BYTES / 2, map.nan_fill ? 0x7ff7 : 0);
    if (valid) std::memcpy(piece, access_global(global_address, valid, read), valid);
    if (!map.rounds_to_tf32) return;
    for (u32 *word = reinterpret_cast<u32*>(piece), *end = word + valid / 4; word < end; word++)
      *word = convert(TF32, F32, RN, false, *word);
  });
}

// `in` is the destination, the map, the coordinates, the mbarrier and, for a multicast, the mask of ranks.
void tma_load(int rank, bool multicast, const u64* in, u64*) {
  const u64* corner = in + 2;
  const TensorMap& map = checked_map(in[1], rank, in[0], corner);
  if (!multicast) return load_box(map, in[0], corner, corner[rank]);
  for (u32 ranks = u16(corner[rank + 1]); ranks; ranks &= ranks - 1)
    load_box(map, map_to_rank(in[0], __builtin_ctz(ranks)), corner, map_to_rank(corner[rank], __builtin_ctz(ranks)));
}

// `in` is the map, the coordinates and the source. Like the hardware, this clips rows only to whole 16 bytes.
void tma_store(int rank, const u64* in, u64*) {
  const u64* corner = in + 1;
  const TensorMap& map = checked_map(in[0], rank, corner[rank], corner);
  for (int axis = 0; axis < rank; axis++)
    if (int(corner[axis]) < 0)
      fail("illegal instruction: a TMA store has the negative coordinate %d", int(corner[axis]));
  const Access read = queued_access(BULK_READS, Agent::TMA, false),
               write = queued_access(BULK_WRITES, Agent::TMA, true);
  visit_box(map, corner[rank], corner, [&](u32 shared_address, u64 global_address, u32 valid) {
    const u8* piece = access_shared(SHARED, shared_address, PIECE_BYTES, read);
    if (!valid) return;
    DelayedWrite& delayed =
        current->bulk_writes.emplace_back(write.time, access_global(global_address, PIECE_BYTES, write));
    std::memcpy(delayed.bytes.data(), piece, PIECE_BYTES);
  });
}

}  // namespace emulator
