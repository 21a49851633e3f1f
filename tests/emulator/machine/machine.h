// The state of a launch, and what the models of instructions share.
#pragma once

#include <setjmp.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <string>

#include "shadow.h"

namespace emulator {

constexpr u32 WARP_LANES = 32;
constexpr u32 SHARED_START = 1024;  // the driver keeps the first KiB
constexpr u32 RANK_SHIFT = 24;      // a shared address holds its block's rank in the cluster above this bit

struct Span {
  u64 start, end;
};

// One access that a thread made, for counting bank conflicts and sectors. traffic.py mirrors it.
struct Transfer {
  u64 address, instruction;
  u32 warp, lane, bytes, space;
};

// What Python asks for. launch.py mirrors it.
struct Launch {
  void (*entry)(const u8* parameters);
  const u8* parameters;
  u64 parameter_bytes;
  const Span* allocations;  // sorted and disjoint
  u64 allocation_count;
  Dim3 grid, block;
  u32 cluster_blocks, shared_bytes, registers_per_thread, seed, time_limit_sec, logs_transfers;
};

struct Block;
struct Cluster;
struct Fiber;
struct Warp;

// A thread's asynchronous operations of one kind. Their times count from 1.
struct Pending {
  u32 issued = 0;
  std::vector<u32> group_ends;
};

struct DelayedWrite {
  u32 time;
  u8* to;
  std::array<u8, 16> bytes;
};

struct Thread {
  Block* block;
  Warp* warp;
  u32 index, lane;
  Dim3 coordinates;
  Fiber* fiber = nullptr;
  void* entry_frame = nullptr;
  bool exited = false;

  const char* waits_for = nullptr;  // a format, with one number
  u32 wait_detail = 0, wait_site = 0;

  Knowledge knowledge;
  std::array<Pending, QUEUE_COUNT> pending;
  std::vector<DelayedWrite> bulk_writes;
  u32 registers, cluster_arrivals = 0, barrier_votes = 0;
  bool ran_wgmma_fence = false;
};

// One lane's part in an instruction that its warp executes together.
struct Lane {
  Thread* thread;
  const u64* in;
  u64* out;
  const char* instruction;
};
using Lanes = std::array<Lane, WARP_LANES>;

struct Warp {
  Thread* threads;
  u32 number;                                    // in the grid
  u32 existing = 0, runnable = 0, gathered = 0;  // masks of lanes
  Lanes lanes;
  Actor wgmma_actor = NO_ACTOR;
};

struct Barrier {
  u32 arrived = 0, expected = 0, votes = 0;  // expecting 0 threads means all that are left
  u32 generation = 0;
  Release release;
  SharedClock released;
  std::vector<Thread*> waiters;
};

struct Mbarrier {
  u32 count, pending_arrivals, phase = 0;
  i64 pending_bytes = 0;
  Thread* unfenced_by;  // the thread that initialised it, until that thread's next fence
  Actor loads_actor;
  u32 loads_issued = 0;
  Release release;
  SharedClock released;
  std::vector<Thread*> waiters;
};

struct Block {
  Cluster* cluster;
  Dim3 index;
  u32 rank, live_threads, free_registers = 0, loads_in_flight = 0;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<u8> shared_memory;
  Shadow shared_shadow{SHARED}, global_shadow{GLOBAL};
  std::array<Barrier, 16> barriers;
  std::map<u32, Mbarrier> mbarriers;
  std::vector<Thread*> register_waiters;
};

struct Cluster {
  std::deque<Block> blocks;
  u32 live_threads = 0;
  Actor actor_count = 0;
  Barrier barrier;
  std::deque<std::function<void()>> completions;  // of asynchronous operations, oldest first

  Thread& thread(u32 index) {
    return blocks[index / blocks[0].threads.size()].threads[index % blocks[0].threads.size()];
  }
};

extern const Launch* launch;
extern Thread* current;
extern std::vector<Transfer> transfers;

// reports.cpp
std::string text(const char* format, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void fail_with_waiters(const char* problem, const std::vector<std::unique_ptr<Cluster>>&);
u32 site();       // where in the kernel's own function the running thread is
u64 call_path();  // tells apart the instructions that one site reaches
std::string position(const Thread&, u32 site);
std::string place(Space, u64 address);

// scheduler.cpp
[[noreturn]] void abandon_launch(std::string report);
void suspend(const char* waits_for, u32 detail = 0);
void wake(Thread&);
void wake_all(std::vector<Thread*>&);
void note_progress();
void complete_later(std::function<void()>);

// arithmetic.cpp
int size_of(Type);
bool is_float(Type);
u64 float_bits(Type, double value, Rounding = RN, bool saturate = false);

// memory.cpp
struct SharedPlace {
  Block& block;
  u32 offset;
};
SharedPlace locate_shared(Space, u32 address, u32 bytes, u32 alignment);
u8* access_shared(Space, u32 address, u32 bytes, const Access&);
u8* access_global(u64 address, u32 bytes, const Access&);
void log_transfer(const Thread&, Space, u64 address, u32 bytes);
Access access_by(const Thread&, Agent, bool writes);
Access queued_access(Queue, Agent, bool writes);  // issues one more operation

// The address that TMA and wgmma use for byte `address` of a tile whose rows are `width` bytes long.
inline u32 swizzled(u32 address, u32 width) {
  return width ? address ^ (address >> 7 & (width / 16 - 1)) << 4 : address;
}

// barriers.cpp
void leave_barriers();
void retire(Thread&, Queue, u32 time);

// mbarriers.cpp
Access start_tma_load(u32 mbarrier_address, u32 bytes);

// warps.cpp
bool gather(const char* instruction, u32 mask, const u64* in, u64* out);
void scatter(u32 mask);

// Runs `perform(lanes)` once, when every lane in `mask` has come.
template <class Perform> void together(const char* instruction, u32 mask, const u64* in, u64* out, Perform perform) {
  if (gather(instruction, mask, in, out)) perform(current->warp->lanes), scatter(mask);
}

template <class Visit> void for_each_lane(u32 mask, Visit visit) {
  for (mask &= current->warp->existing; mask; mask &= mask - 1) visit(u32(__builtin_ctz(mask)));
}

}  // namespace emulator
