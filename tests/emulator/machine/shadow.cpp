#include "machine.h"

namespace emulator {

static std::string describe(const Access& access) {
  static const char* const AGENTS[] = {"", "atomic ", "non-coherent ", "cp.async ", "mbarrier.init ", "TMA ", "wgmma "};
  return text("%s%s", AGENTS[int(access.agent)], access.writes ? "write" : "read");
}

[[noreturn]] static void fail_between(const char* problem, const Access& earlier, const Access& later, Space space,
                                      u64 address) {
  const Thread& other = current->block->cluster->thread(earlier.thread);
  fail("%s at %s: this %s follows the %s by %s", problem, place(space, address).c_str(), describe(later).c_str(),
       describe(earlier).c_str(), position(other, earlier.site).c_str());
}

void Shadow::check(const Access& earlier, const Access& later, u64 address) const {
  if (later.agent == Agent::NONCOHERENT) fail_between("stale cache", earlier, later, space, address);
  if (earlier.agent == Agent::STRONG && later.agent == Agent::STRONG) return;
  const bool crosses_proxies = later.in_async_proxy() && !earlier.in_async_proxy();
  if (current->knowledge.covers(earlier.actor, earlier.time, crosses_proxies)) return;
  const bool ordered = current->knowledge.covers(earlier.actor, earlier.time);
  fail_between(ordered ? "missing fence.proxy.async" : "race", earlier, later, space, address);
}

void Shadow::record(u64 address, u32 bytes, const Access& access, bool changes_nothing) {
  const u16 mask = ((1u << bytes) - 1) << address % 16;
  Granule& lists = granule(address);
  for (u32 i = lists.writes; i; i = entries[i].next) {
    const Access& earlier = entries[i].access;
    // A scatter may name one element twice, so only the shuffled thread order exposes racing global stores.
    const bool tolerated = access.writes && (changes_nothing || space == GLOBAL) && access.agent == Agent::THREAD &&
                           earlier.agent == Agent::THREAD;
    if (entries[i].bytes & mask && !tolerated) check(earlier, access, address);
  }
  if (!access.writes) return remember(lists.reads, access, mask);
  for (u32 i = lists.reads; i; i = entries[i].next)
    if (entries[i].bytes & mask) check(entries[i].access, access, address);
  if (access.agent != Agent::STRONG) forget(lists.writes, mask);  // atomics need not be ordered among themselves
  forget(lists.reads, mask);
  remember(lists.writes, access, mask);
}

const Access* Shadow::last_write(u64 address) {
  for (u32 i = granule(address).writes; i; i = entries[i].next)
    if (entries[i].bytes >> address % 16 & 1) return &entries[i].access;
  return nullptr;
}

Shadow::Granule& Shadow::granule(u64 address) {
  if (address / PAGE_BYTES != last_page_number) last_page = &pages[last_page_number = address / PAGE_BYTES];
  return (*last_page)[address % PAGE_BYTES / 16];
}

void Shadow::forget(u32& list, u16 bytes) {
  for (u32* link = &list; *link;) {
    Entry& entry = entries[*link];
    if (entry.bytes &= ~bytes) link = &entry.next;
    else free_entries = std::exchange(*link, std::exchange(entry.next, free_entries));
  }
}

void Shadow::remember(u32& list, const Access& access, u16 bytes) {
  // An actor's access supersedes its earlier one. Reads may have thousands of entries, so look at a few only.
  for (u32 i = list, looked = 0; i && (access.writes || looked < 32); i = entries[i].next, looked++) {
    Entry& entry = entries[i];
    if (entry.access.actor != access.actor || entry.access.agent != access.agent) continue;
    if (entry.access.time == access.time || !(entry.bytes & ~bytes)) {
      entry.access = access, entry.bytes |= bytes;
      return;
    }
  }
  if (!free_entries) free_entries = entries.size(), entries.emplace_back();
  const u32 fresh = std::exchange(free_entries, entries[free_entries].next);
  entries[fresh] = {access, bytes, list};
  list = fresh;
}

}  // namespace emulator
