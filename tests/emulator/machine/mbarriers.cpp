// Barriers in shared memory, which count arrivals and bytes.
#include "machine.h"

namespace emulator {

constexpr u32 MBARRIER_BYTES = 8, LARGEST_COUNT = (1 << 20) - 1;

void mbarrier_init(u32 address, u32 count) {
  if (!count || count > LARGEST_COUNT) fail("an mbarrier cannot count %u arrivals", count);
  access_shared(SHARED, address, MBARRIER_BYTES, access_by(*current, Agent::MBARRIER_INIT, true));
  Block& block = *current->block;
  Mbarrier& barrier = block.mbarriers[address - shared_base()];
  if (!barrier.waiters.empty())
    fail("the mbarrier at %s is initialised while threads wait on it", place(SHARED, address).c_str());
  barrier = {
      .count = count, .pending_arrivals = count, .unfenced_by = current, .loads_actor = block.cluster->actor_count++};
}

void mbarrier_invalidate(u32 address) {
  access_shared(SHARED, address, MBARRIER_BYTES, access_by(*current, Agent::THREAD, true));
}

static Mbarrier& find_mbarrier(Space space, u32 address) {
  const auto [block, offset] = locate_shared(space, address, MBARRIER_BYTES, MBARRIER_BYTES);
  const Access* write = block.shared_shadow.last_write(offset + SHARED_START);
  if (!write || write->agent != Agent::MBARRIER_INIT || !block.mbarriers.contains(offset))
    fail("there is no mbarrier at %s: it is not initialised yet, or was overwritten", place(space, address).c_str());
  if (!current->knowledge.covers(write->actor, write->time))
    fail("race: no barrier separates this use of the mbarrier at %s from its initialisation",
         place(space, address).c_str());
  return block.mbarriers[offset];
}

static void end_phase_if_complete(Mbarrier& barrier) {
  if (barrier.pending_arrivals || barrier.pending_bytes) return;
  barrier.phase++, barrier.pending_arrivals = barrier.count;
  if (barrier.released) barrier.release.add(*barrier.released);
  barrier.released = barrier.release.take();
  wake_all(barrier.waiters);
  note_progress();
}

static void count_arrivals(Mbarrier& barrier, u32 address, u32 count) {
  if (count > barrier.pending_arrivals)
    fail("the mbarrier at %s gets more than its %u arrivals in one phase", place(SHARED, address).c_str(),
         barrier.count);
  barrier.pending_arrivals -= count;
  end_phase_if_complete(barrier);
}

void mbarrier_expect(Space space, u32 address, u32 bytes) {
  Mbarrier& barrier = find_mbarrier(space, address);
  if ((barrier.pending_bytes += bytes) > LARGEST_COUNT)
    fail("an mbarrier cannot expect %lld bytes", barrier.pending_bytes);
}

void mbarrier_arrive(Space space, u32 address, u32 count) {
  Mbarrier& barrier = find_mbarrier(space, address);
  barrier.release.add(current->knowledge);
  count_arrivals(barrier, address, count);
}

// The arrival releases the thread's copies so far, and nothing else that it did.
void mbarrier_arrive_after_copies(u32 address, bool counted) {
  Mbarrier& barrier = find_mbarrier(SHARED, address);
  if (const u32 issued = current->pending[CP_ASYNC].issued)
    barrier.release.add(current->knowledge.own[CP_ASYNC].actor, {issued, 0});
  count_arrivals(barrier, address, counted);
}

static bool has_ended(const Mbarrier& barrier, u32 parity) {
  if (parity > 1) fail("a phase's parity cannot be %u", parity);
  if (barrier.phase % 2 == parity) return false;
  current->knowledge.acquire(barrier.released);
  return true;
}

bool mbarrier_test(u32 address, u32 parity) {
  const bool ended = has_ended(find_mbarrier(SHARED, address), parity);
  if (!ended) poll();
  return ended;
}

// try_wait may wait as long as it likes. Waiting for good turns a hang into a deadlock that can be reported.
bool mbarrier_wait(u32 address, u32 parity) {
  Mbarrier& barrier = find_mbarrier(SHARED, address);
  while (!has_ended(barrier, parity)) {
    barrier.waiters.push_back(current);
    suspend(parity ? "an odd phase of the mbarrier at shared byte %u to end"
                   : "an even phase of the mbarrier at shared byte %u to end",
            address - shared_base());
  }
  return true;
}

// Gives the access that the load is. Only those who see the end of the phase in which it completes may follow it.
Access start_tma_load(u32 address, u32 bytes) {
  Mbarrier& barrier = find_mbarrier(SHARED_CLUSTER, address);
  if (barrier.unfenced_by)
    fail("missing fence.mbarrier_init: TMA signals the mbarrier at %s", place(SHARED, address).c_str());
  Access access = access_by(*current, Agent::TMA, true);
  access.actor = barrier.loads_actor, access.time = ++barrier.loads_issued;
  Block& block = current->block->cluster->blocks[address >> RANK_SHIFT];
  block.loads_in_flight++;
  complete_later([&barrier, &block, access, bytes] {
    block.loads_in_flight--;
    barrier.pending_bytes -= bytes;
    barrier.release.add(access.actor, {access.time, 0});
    end_phase_if_complete(barrier);
  });
  return access;
}

}  // namespace emulator
