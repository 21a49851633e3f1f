// Block and cluster barriers, fences, groups of asynchronous operations, and setmaxnreg.
#include "machine.h"

namespace emulator {

static void open_if_complete(Barrier& barrier, u32 live_threads) {
  if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : live_threads)) return;
  barrier.arrived = 0, barrier.generation++;
  barrier.released = barrier.release.take();
  // A waiter has contributed all that it knows, and may not run again before the barrier's next use.
  for (Thread* waiter : barrier.waiters)
    waiter->knowledge.learned = barrier.released, waiter->barrier_votes = barrier.votes;
  barrier.votes = 0;
  wake_all(barrier.waiters);
}

static u32 arrive(bool wait, u32 id, u32 threads, bool vote) {
  Block& block = *current->block;
  if (id >= block.barriers.size()) fail("there is no barrier %u", id);
  if (threads % WARP_LANES) fail("barrier %u counts %u threads, which is not whole warps", id, threads);
  Barrier& barrier = block.barriers[id];
  if (barrier.arrived && barrier.expected != threads)
    fail("barrier %u counts %u threads here, but %u for those that came before", id, threads, barrier.expected);
  if (threads) together("a named barrier", ~0u, nullptr, nullptr, [](Lanes&) {});  // it counts whole warps
  barrier.expected = threads, barrier.arrived++, barrier.votes += vote;
  barrier.release.add(current->knowledge);
  const u32 generation = barrier.generation;
  if (wait) barrier.waiters.push_back(current);
  open_if_complete(barrier, block.live_threads);
  if (wait && barrier.generation == generation) suspend("barrier %u", id);
  return current->barrier_votes;
}

void barrier(bool wait, u32 id, u32 threads) { arrive(wait, id, threads, false); }

u32 barrier_count(u32 id, u32 threads, bool predicate) { return arrive(true, id, threads, predicate); }

void cluster_arrive() {
  Cluster& cluster = *current->block->cluster;
  if (current->cluster_arrivals++ != cluster.barrier.generation)
    fail("two arrivals at the cluster barrier have no wait between them");
  cluster.barrier.arrived++;
  cluster.barrier.release.add(current->knowledge);
  open_if_complete(cluster.barrier, cluster.live_threads);
}

void cluster_wait() {
  Barrier& barrier = current->block->cluster->barrier;
  const SharedClock learned = current->knowledge.learned;  // perhaps since it arrived
  if (barrier.generation < current->cluster_arrivals)
    barrier.waiters.push_back(current), suspend("the cluster barrier");
  current->knowledge.learned = learned;
  current->knowledge.acquire(barrier.released);
}

// Called as a thread exits. Barriers stop counting it, and its block's shared memory may go away.
void leave_barriers() {
  Block& block = *current->block;
  for (const auto& [queue, name] : {std::pair{BULK_READS, "a TMA store"}, {WGMMA, "a wgmma"}})
    if (current->knowledge.own[queue].progress.ordered < current->pending[queue].issued)
      fail("the thread exits without waiting for %s that reads shared memory", name);
  retire(*current, BULK_WRITES, current->pending[BULK_WRITES].issued);
  if (!--block.live_threads && block.loads_in_flight)
    fail("the block exits while a TMA load is writing its shared memory");
  for (Barrier& barrier : block.barriers) open_if_complete(barrier, block.live_threads);
  open_if_complete(block.cluster->barrier, --block.cluster->live_threads);
}

void fence_mbarrier_init() {
  for (auto& [offset, barrier] : current->block->mbarriers)
    if (barrier.unfenced_by == current) barrier.unfenced_by = nullptr;
}

void fence_proxy_async() {
  current->knowledge.fence();
  fence_mbarrier_init();
}

void commit_group(Queue queue) { current->pending[queue].group_ends.push_back(current->pending[queue].issued); }

void retire(Thread& thread, Queue queue, u32 time) {
  thread.knowledge.own[queue].progress.include({time, 0});
  if (queue != BULK_WRITES) return;
  std::erase_if(thread.bulk_writes, [&](const DelayedWrite& write) {
    if (write.time <= time) std::memcpy(write.to, write.bytes.data(), write.bytes.size());
    return write.time <= time;
  });
}

void wait_group(Queue queue, u32 pending) {
  std::vector<u32>& ends = current->pending[queue].group_ends;
  if (ends.size() <= pending) return;
  retire(*current, queue, ends[ends.size() - 1 - pending]);
  ends.erase(ends.begin(), ends.end() - pending);
}

void set_register_limit(bool increase, u32 registers) {
  Block& block = *current->block;
  if (registers < 24 || registers > 256 || registers % 8)
    fail("setmaxnreg takes 24 to 256 in steps of 8, not %u", registers);
  if (increase ? registers < current->registers : registers > current->registers)
    fail("setmaxnreg.%s goes from %u registers to %u", increase ? "inc" : "dec", current->registers, registers);
  together("setmaxnreg", ~0u, nullptr, nullptr, [](Lanes&) {});
  while (registers > current->registers + block.free_registers) {
    block.register_waiters.push_back(current);
    suspend("setmaxnreg to find %u registers, which the block does not have", registers);
  }
  block.free_registers += std::exchange(current->registers, registers) - registers;
  if (!increase) wake_all(block.register_waiters);
}

}  // namespace emulator
