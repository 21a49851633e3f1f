// The text of faults. A site is written as @address@, which Python replaces by the kernel's source line.
#include <dlfcn.h>

#include <cstdarg>

#include "machine.h"

namespace emulator {

static std::string formatted(const char* format, va_list arguments) {
  char buffer[1024];
  vsnprintf(buffer, sizeof buffer, format, arguments);
  return buffer;
}

std::string text(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::string result = formatted(format, arguments);
  va_end(arguments);
  return result;
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const std::string problem = formatted(format, arguments);
  va_end(arguments);
  abandon_launch(problem + "\nin " + position(*current, site()));
}

// Kernels and models alike keep their frame pointers.
struct Frame {
  const Frame* caller;
  u64 return_address;
};

template <class Visit> static void walk_up_to_kernel(Visit visit) {
  if (!current->entry_frame) return;
  auto frame = static_cast<const Frame*>(__builtin_frame_address(0));
  for (; frame->caller != current->entry_frame; frame = frame->caller) visit(frame->return_address);
}

u32 site() {
  u64 outermost = u64(launch->entry);
  walk_up_to_kernel([&](u64 return_address) { outermost = return_address; });
  return outermost - u64(launch->entry);
}

u64 call_path() {
  u64 hash = 0;
  walk_up_to_kernel([&](u64 return_address) { hash = hash * 1000003 + return_address; });
  return hash;
}

static std::string site_text(u32 site) {
  Dl_info module;
  dladdr(reinterpret_cast<void*>(launch->entry), &module);
  return site ? text(" at @%llx@", u64(launch->entry) + int(site) - 1 - u64(module.dli_fbase)) : "";
}

static std::string block_text(const Block& block) {
  return text("block (%u, %u, %u)", block.index.x, block.index.y, block.index.z);
}

std::string position(const Thread& thread, u32 site) {
  return text("thread %u of ", thread.index) + block_text(*thread.block) + site_text(site);
}

std::string place(Space space, u64 address) {
  if (space != GLOBAL) return text("shared byte %lld", i64(address % (1 << RANK_SHIFT)) - SHARED_START);
  const auto distance = [&](Span span) {
    return address < span.start ? span.start - address : address - std::min(address, span.end - 1);
  };
  const Span *first = launch->allocations, *last = first + launch->allocation_count;
  const Span* nearest = std::min_element(first, last, [&](Span a, Span b) { return distance(a) < distance(b); });
  if (nearest == last) return text("global address %#llx", address);
  return text("global byte %lld of a %llu-byte allocation", i64(address - nearest->start),
              nearest->end - nearest->start);
}

static std::string waiters_text(const Block& block) {
  const auto state = [](const Thread& thread) {
    if (thread.exited) return std::string("have exited");
    return "wait for " + text(thread.waits_for, thread.wait_detail) + site_text(thread.wait_site);
  };
  std::string report = "\n" + block_text(block) + ":";
  for (u32 first = 0, end = 0; first < block.threads.size(); first = end) {
    const std::string shared_state = state(block.threads[first]);
    while (end < block.threads.size() && state(block.threads[end]) == shared_state) end++;
    report += text("\n  threads %u to %u ", first, end - 1) + shared_state;
  }
  for (const auto& [offset, barrier] : block.mbarriers)
    report += text("\n  the mbarrier at shared byte %u is in phase %u, and lacks %u of %u arrivals and %lld bytes",
                   offset, barrier.phase, barrier.pending_arrivals, barrier.count, barrier.pending_bytes);
  return report;
}

void fail_with_waiters(const char* problem, const std::vector<std::unique_ptr<Cluster>>& clusters) {
  std::string report = problem;
  for (const Block& block : clusters.front()->blocks) report += waiters_text(block);
  abandon_launch(report);
}

void trap() { fail("trap"); }

void assertion_failed(const char* message, const char* file, u32 line) {
  fail("%s:%u: Assertion `%s` failed.", file, line, message);
}

}  // namespace emulator

// Kernels are built with -fsanitize, because what is undefined for g++ is undefined for NVRTC too.
#define UNDEFINED(check, problem) \
  extern "C" void __ubsan_handle_##check() { emulator::fail(problem); }
UNDEFINED(out_of_bounds, "an index is outside a local array")
UNDEFINED(add_overflow, "a signed addition overflows")
UNDEFINED(sub_overflow, "a signed subtraction overflows")
UNDEFINED(mul_overflow, "a signed multiplication overflows")
UNDEFINED(negate_overflow, "a signed negation overflows")
UNDEFINED(divrem_overflow, "a C++ division is by zero or overflows")
