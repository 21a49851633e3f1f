// Loads, stores, atomics and cp.async. Each is checked for bounds, alignment and races.
#include <dlfcn.h>

#include "machine.h"

namespace emulator {

u32 shared_base() { return current->block->rank << RANK_SHIFT | SHARED_START; }

u64 map_to_rank(u32 address, u32 rank) {
  if (rank >= launch->cluster_blocks) fail("rank %u is outside a cluster of %u blocks", rank, launch->cluster_blocks);
  return rank << RANK_SHIFT | address % (1 << RANK_SHIFT);
}

Access access_by(const Thread& thread, Agent agent, bool writes) {
  const auto& [actor, progress] = thread.knowledge.own[Knowledge::PROGRAM];
  const u16 number = thread.block->rank * thread.block->threads.size() + thread.index;
  return {agent, writes, number, site(), actor, progress.ordered};
}

Access queued_access(Queue queue, Agent agent, bool writes) {
  Actor& actor = current->knowledge.own[queue].actor;
  if (actor == NO_ACTOR) actor = current->block->cluster->actor_count++;
  Access access = access_by(*current, agent, writes);
  access.actor = actor, access.time = ++current->pending[queue].issued;
  return access;
}

static void check_alignment(Space space, u64 address, u32 alignment) {
  if (address % alignment)
    fail("misaligned access at %s, which needs a multiple of %u", place(space, address).c_str(), alignment);
}

SharedPlace locate_shared(Space space, u32 address, u32 bytes, u32 alignment) {
  const u32 rank = address >> RANK_SHIFT, offset = address % (1 << RANK_SHIFT) - SHARED_START;
  const bool reachable = space == SHARED_CLUSTER ? rank < launch->cluster_blocks : rank == current->block->rank;
  if (!reachable) fail("out of bounds: %#x is not an address in this block's shared memory", address);
  if (u64(offset) + bytes > launch->shared_bytes)
    fail("out of bounds: %u bytes at %s, of %u", bytes, place(space, address).c_str(), launch->shared_bytes);
  check_alignment(space, address, alignment);
  Block& block = current->block->cluster->blocks[rank];
  if (!block.live_threads) fail("the block of rank %u has exited, and its shared memory is gone", rank);
  return {block, offset};
}

u8* access_shared(Space space, u32 address, u32 bytes, const Access& access) {
  const auto [block, offset] = locate_shared(space, address, bytes, bytes);
  block.shared_shadow.record(offset + SHARED_START, bytes, access);
  return &block.shared_memory[offset];
}

static bool is_device_variable(u64 address) {
  Dl_info owner, module;
  dladdr(reinterpret_cast<void*>(launch->entry), &module);
  return dladdr(reinterpret_cast<void*>(address), &owner) && owner.dli_fbase == module.dli_fbase;
}

u8* access_global(u64 address, u32 bytes, const Access& access) {
  const Span *first = launch->allocations, *last = first + launch->allocation_count;
  const Span* span = std::partition_point(first, last, [&](Span each) { return each.end <= address; });
  const bool allocated = span != last && span->start <= address && address + bytes <= span->end;
  if (!allocated && !is_device_variable(address))
    fail("out of bounds: %s %u bytes at %s", access.writes ? "writing" : "reading", bytes,
         place(GLOBAL, address).c_str());
  current->block->global_shadow.record(address, bytes, access);
  return reinterpret_cast<u8*>(address);
}

void log_transfer(const Thread& thread, Space space, u64 address, u32 bytes) {
  if (!launch->logs_transfers) return;
  transfers.push_back(
      {space == GLOBAL ? address : u32(address), call_path(), thread.warp->number, thread.lane, bytes, space});
}

static u8* access_memory(Space space, Strength strength, u64 address, u32 bytes, bool writes) {
  static const Agent AGENTS[] = {Agent::THREAD, Agent::STRONG, Agent::NONCOHERENT};
  if (strength == STRONG) poll();  // others may be waiting to get at this address, or be waited for
  log_transfer(*current, space, address, bytes);
  const Access access = access_by(*current, AGENTS[strength], writes);
  if (space != GLOBAL) return access_shared(space, address, bytes, access);
  check_alignment(space, address, bytes);
  return access_global(address, bytes, access);
}

static u64 read_element(const u8* from, int bytes) {
  u64 bits = 0;
  std::memcpy(&bits, from, bytes);
  return bits;
}

void load(Space space, Strength strength, Type type, int count, const u64* in, u64* out) {
  const int size = size_of(type);
  const u8* from = access_memory(space, strength, in[0], size * count, false);
  for (int i = 0; i < count; i++) out[i] = extended(type, read_element(from + i * size, size));
}

void store(Space space, Strength strength, Type type, int count, const u64* in, u64*) {
  const int size = size_of(type), bytes = size * count;
  u8 data[32];
  for (int i = 0; i < count; i++) std::memcpy(data + i * size, &in[1 + i], size);
  u8* to;
  if (space != GLOBAL && strength == WEAK) {  // replicas of a value may all write it
    const auto [block, offset] = locate_shared(space, in[0], bytes, bytes);
    to = &block.shared_memory[offset];
    log_transfer(*current, space, in[0], bytes);
    const Access access = access_by(*current, Agent::THREAD, true);
    block.shared_shadow.record(offset + SHARED_START, bytes, access, !std::memcmp(to, data, bytes));
  } else {
    to = access_memory(space, strength, in[0], bytes, true);
    if (std::memcmp(to, data, bytes)) note_progress();
  }
  std::memcpy(to, data, bytes);
}

void atomic(Space space, Operation operation, Type type, int lanes, int count, const u64* in, u64* out) {
  const int size = size_of(type) * lanes;
  const bool flush = type == F32 && space == GLOBAL;  // as the hardware does
  u8* element = access_memory(space, STRONG, in[0], size * count, true);
  for (int i = 0; i < count; i++, element += size) {
    out[i] = read_element(element, size);
    const u64 result = compute(operation, type, lanes, RN, flush, out[i], in[1 + i], operation == CAS ? in[2] : 0);
    if (std::memcmp(element, &result, size)) note_progress();
    std::memcpy(element, &result, size);
  }
}

// The bytes move at once. The shadows hold them to be in flight until a wait says otherwise.
void copy_async(u32 to, u64 from, u32 bytes, u32 source_bytes) {
  if (source_bytes > bytes) fail("cp.async of %u bytes has a source size of %u", bytes, source_bytes);
  Access access = queued_access(CP_ASYNC, Agent::CP_ASYNC, true);
  u8* destination = access_shared(SHARED, to, bytes, access);
  log_transfer(*current, SHARED, to, bytes);
  std::memset(destination, 0, bytes);
  check_alignment(GLOBAL, from, bytes);
  if (!source_bytes) return;
  log_transfer(*current, GLOBAL, from, bytes);
  access.writes = false;
  std::memcpy(destination, access_global(from, source_bytes, access), source_bytes);
}

}  // namespace emulator
