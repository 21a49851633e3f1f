// Runs a grid on one host thread. Each GPU thread is a fiber, and each warp runs as far as it can before
// the next one starts, in an order that is shuffled again and again.
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include <random>

#include "machine.h"

namespace emulator {

Coordinates coordinates;
const Launch* launch;
Thread* current;
std::vector<Transfer> transfers;

// A GPU thread has at most 512 KiB of local memory. Odd sizes spread the stacks over the host's cache.
constexpr size_t STACK_BYTES = (1 << 20) + 4096;
constexpr size_t USUAL_CLUSTERS = 2, MOST_CLUSTERS = 132;  // more start only while these few poll in vain
constexpr u64 SWITCHES_PER_CLUSTER = 2'000, SWITCHES_UNTIL_LIVELOCK = 3'000'000;

struct Fiber {
  jmp_buf start, resume;
};

static jmp_buf scheduler, launcher;
static std::string fault;
static std::deque<Fiber> fibers;
static std::vector<Fiber*> idle_fibers;
static std::vector<std::unique_ptr<Cluster>> clusters;
static std::vector<Thread*> pollers;
static std::mt19937 dice;
static u64 switches;
static bool progressed;

static void exit_thread() {
  Thread& thread = *current;
  thread.entry_frame = nullptr;
  leave_barriers();
  thread.exited = true;
  thread.warp->runnable &= ~(1u << thread.lane);
  idle_fibers.push_back(thread.fiber);
  note_progress();
}

// swapcontext makes a system call, so it only starts a fiber. This frame then outlives every thread that uses it.
static void fiber_main() {
  if (!_setjmp(fibers.back().start)) _longjmp(scheduler, 1);
  launch->entry(launch->parameters);
  exit_thread();
  _longjmp(scheduler, 1);
}

static Fiber* take_fiber() {
  if (!idle_fibers.empty()) {
    Fiber* fiber = idle_fibers.back();
    idle_fibers.pop_back();
    return fiber;
  }
  void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) abandon_launch("the host has no memory for another thread's stack");
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack, 0, STACK_BYTES - fibers.size() % 64 * 320};
  makecontext(&context, fiber_main, 0);
  fibers.emplace_back();
  if (!_setjmp(scheduler)) setcontext(&context);
  return &fibers.back();
}

static void run(Thread& thread) {
  const bool started = thread.fiber;
  if (!started) thread.fiber = take_fiber();
  current = &thread, switches++;
  coordinates.thread = thread.coordinates, coordinates.block = thread.block->index;
  coordinates.cluster_rank = thread.block->rank;
  if (!_setjmp(scheduler)) _longjmp(started ? thread.fiber->resume : thread.fiber->start, 1);
}

void enter_kernel(void* frame) { current->entry_frame = frame; }

void suspend(const char* waits_for, u32 detail) {
  current->waits_for = waits_for, current->wait_detail = detail, current->wait_site = site();
  current->warp->runnable &= ~(1u << current->lane);
  if (!_setjmp(current->fiber->resume)) _longjmp(scheduler, 1);
}

void wake(Thread& thread) { thread.warp->runnable |= 1u << thread.lane; }

void wake_all(std::vector<Thread*>& threads) {
  for (Thread* thread : threads) wake(*thread);
  threads.clear();
}

void poll() {
  pollers.push_back(current);
  suspend("memory to change");
}

void note_progress() { progressed = true; }

// Late completions wait until no thread of their cluster can run. Every third cluster has early ones instead.
void complete_later(std::function<void()> completion) {
  Cluster& cluster = *current->block->cluster;
  if ((cluster.blocks[0].index.x / launch->cluster_blocks + launch->seed) % 3 == 2) return completion();
  cluster.completions.push_back(std::move(completion));
}

void abandon_launch(std::string report) {
  fault = std::move(report);
  _longjmp(launcher, 1);
}

static Dim3 unflatten(u64 index, Dim3 extent) {
  return {u32(index % extent.x), u32(index / extent.x % extent.y), u32(index / extent.x / extent.y)};
}

static u64 volume(Dim3 extent) { return u64(extent.x) * extent.y * extent.z; }

static void add_block(Cluster& cluster, u64 number) {
  static const SharedClock NOTHING = std::make_shared<const Clock>();
  Block& block = cluster.blocks.emplace_back();
  block.cluster = &cluster, block.index = unflatten(number, launch->grid), block.rank = cluster.blocks.size() - 1;
  cluster.live_threads += block.live_threads = volume(launch->block);
  block.shared_memory.assign(launch->shared_bytes, 0xff);  // NaN in most formats
  block.threads.resize(block.live_threads);
  block.warps.resize((block.live_threads + WARP_LANES - 1) / WARP_LANES);
  for (u32 index = 0; index < block.live_threads; index++) {
    Thread& thread = block.threads[index];
    Warp& warp = block.warps[index / WARP_LANES];
    thread.block = &block, thread.warp = &warp, thread.index = index, thread.lane = index % WARP_LANES;
    thread.coordinates = unflatten(index, launch->block), thread.registers = launch->registers_per_thread;
    thread.knowledge.learned = NOTHING;
    thread.knowledge.own[Knowledge::PROGRAM] = {cluster.actor_count++, {1, 0}};
    if (thread.lane == 0) warp.threads = &thread, warp.number = number * block.warps.size() + index / WARP_LANES;
    warp.runnable = warp.existing |= 1u << thread.lane;
  }
}

// Gives each warp one turn, and tells whether any could use it.
static bool run_warps(Cluster& cluster) {
  static std::vector<Warp*> order;
  order.clear();
  for (Block& block : cluster.blocks)
    for (Warp& warp : block.warps) order.push_back(&warp);
  std::shuffle(order.begin(), order.end(), dice);
  bool ran = false;
  for (Warp* warp : order) {
    const bool upwards = dice() & 1;
    for (; warp->runnable; ran = true)
      run(warp->threads[upwards ? __builtin_ctz(warp->runnable) : 31 - __builtin_clz(warp->runnable)]);
  }
  return ran;
}

// Runs until every thread has exited or is polling, or none can go on.
static void advance(Cluster& cluster) {
  while (run_warps(cluster) || !cluster.completions.empty()) {
    if (run_warps(cluster) || cluster.completions.empty()) continue;
    cluster.completions.front()();
    cluster.completions.pop_front();
  }
}

static void run_grid() {
  u64 fruitless_switches = 0;
  for (u64 next_block = 0; next_block < volume(launch->grid) || !clusters.empty();) {
    const size_t wanted = std::min<size_t>(USUAL_CLUSTERS + fruitless_switches / SWITCHES_PER_CLUSTER, MOST_CLUSTERS);
    while (clusters.size() < wanted && next_block < volume(launch->grid)) {
      clusters.push_back(std::make_unique<Cluster>());
      for (u32 rank = 0; rank < launch->cluster_blocks; rank++) add_block(*clusters.back(), next_block++);
    }
    const u64 switches_before = switches;
    wake_all(pollers);
    std::shuffle(clusters.begin(), clusters.end(), dice);
    for (auto& cluster : clusters) advance(*cluster);
    std::erase_if(clusters, [](const auto& cluster) { return cluster->live_threads == 0; });
    if (!clusters.empty() && pollers.empty()) fail_with_waiters("deadlock", clusters);
    fruitless_switches = std::exchange(progressed, false) ? 0 : fruitless_switches + switches - switches_before;
    if (fruitless_switches > SWITCHES_UNTIL_LIVELOCK)
      fail_with_waiters("livelock: threads poll memory that never changes", clusters);
  }
}

// A loop that never yields would hang the tests, since Python handles no signal during a foreign call.
static timer_t start_watchdog() {
  struct sigaction action = {};
  action.sa_handler = [](int) {
    abandon_launch(text("the kernel was still running after %u s", launch->time_limit_sec));
  };
  action.sa_flags = SA_NODEFER;
  sigaction(SIGVTALRM, &action, nullptr);
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID, event.sigev_signo = SIGVTALRM, event._sigev_un._tid = gettid();
  timer_t timer;
  timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
  const itimerspec limit = {{}, {launch->time_limit_sec, 0}};
  timer_settime(timer, 0, &limit, nullptr);
  return timer;
}

// Gives the report of the fault that ended the launch, or null. Only one launch may run at a time.
extern "C" const char* emulator_launch(const Launch* request) {
  launch = request;
  coordinates = {{}, {}, launch->block, launch->grid, 0, launch->cluster_blocks};
  dice.seed(launch->seed);
  fault.clear(), transfers.clear();
  const timer_t watchdog = start_watchdog();
  if (!_setjmp(launcher)) {
    run_grid();
  } else {
    clusters.clear(), pollers.clear(), idle_fibers.clear();
    for (Fiber& fiber : fibers) idle_fibers.push_back(&fiber);
  }
  timer_delete(watchdog);
  fflush(stdout);
  return fault.empty() ? nullptr : fault.c_str();
}

extern "C" const Transfer* emulator_transfers(u64* count) { return *count = transfers.size(), transfers.data(); }

}  // namespace emulator
