// The recent accesses to each byte of one block's view of an address space, for finding races.
#pragma once

#include <unordered_map>

#include "ordering.h"

namespace emulator {

enum class Agent : u8 { THREAD, STRONG, NONCOHERENT, CP_ASYNC, MBARRIER_INIT, TMA, WGMMA };

struct Access {
  Agent agent;
  bool writes;
  u16 thread;  // in its cluster
  u32 site;
  Actor actor;
  u32 time;

  bool in_async_proxy() const { return agent == Agent::TMA || agent == Agent::WGMMA; }
};

class Shadow {
 public:
  explicit Shadow(Space space) : space(space) {}

  // Fails unless the running thread knows every conflicting access to be over. The bytes must lie within
  // one aligned group of 16. A write that changes nothing does not conflict with the write before it.
  void record(u64 address, u32 bytes, const Access&, bool changes_nothing = false);
  const Access* last_write(u64 address);

 private:
  struct Entry {
    Access access;
    u16 bytes;
    u32 next;
  };  // `bytes` is a mask; entry 0 ends a list
  struct Granule {
    u32 writes = 0, reads = 0;
  };
  static constexpr u64 PAGE_BYTES = 1024;
  using Page = std::array<Granule, PAGE_BYTES / 16>;

  Granule& granule(u64 address);
  void check(const Access& earlier, const Access& later, u64 address) const;
  void forget(u32& list, u16 bytes);
  void remember(u32& list, const Access&, u16 bytes);

  Space space;
  std::unordered_map<u64, Page> pages;
  u64 last_page_number = ~0ull;
  Page* last_page = nullptr;
  std::vector<Entry> entries{1};
  u32 free_entries = 0;
};

}  // namespace emulator
