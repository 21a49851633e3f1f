// Coordinates in a tensor map, and the waits for TMA stores.

//: TensorMap
struct alignas(128) TensorMap { u64 opaque[16]; };

//: Window
// Reaches a slice through the map of its whole array. tensor_maps.py explains how.
struct Window {
  i64 offset_bytes;
  bool is_empty = false;
  // Moves to `start` along an axis, and gives the coordinate at which to copy `length` elements of it.
  __device__ __forceinline__ i32 clip(i64 start, i32 length, i32 extent, i64 stride_bytes) {
    const i32 room = room_from(start, extent < 0 ? 0 : extent), skipped = room < length ? length - room : 0;
    is_empty |= room == 0;
    offset_bytes += u64(start - skipped) * stride_bytes;
    return skipped;
  }
  __device__ __forceinline__ i32 fine() const { return (offset_bytes >> 4) & 0x3fffffff; }
  __device__ __forceinline__ i32 coarse() const { return is_empty ? 0x40000000 : (offset_bytes >> 34) & 0x3fffffff; }
};

//: tile_start
// A tile whose index is negative or huge goes to the end of the int32 range, which is outside the array.
DEVICE i32 tile_start(i32 index, i32 step, i32 extent) {
  const u32 last = (0x80000000u - extent) / step;
  return (u32(index) > last ? last : index) * step;
}

//: signed_tile_start
// The same for a tile that may start before the array.
DEVICE i32 signed_tile_start(i32 index, i32 step, i32 extent) {
  const i64 start = i64(index) * step;
  return start < -extent || start > 0x80000000ll - extent ? -extent : i32(start);
}

//: tma_commit_stores
DEVICE void tma_commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

//: tma_wait_for_reads
// Until all but the newest PENDING groups of stores have read their shared memory.
template <int PENDING> DEVICE void tma_wait_for_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

//: tma_wait_for_writes
DEVICE void tma_wait_for_writes() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }
