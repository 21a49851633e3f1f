// Happens-before within one cluster, by vector clocks.
//
// An actor is anything whose accesses happen in sequence: a thread, one of its queues of asynchronous
// operations, or the TMA loads that signal one mbarrier. Each access has a time on its actor's clock.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "models.h"

namespace emulator {

using Actor = u32;
constexpr Actor NO_ACTOR = ~0u;

// Up to which time an actor's accesses happened before now, and up to which a proxy fence lies in between.
struct Progress {
  u32 ordered = 0, fenced = 0;

  void include(Progress other) { ordered = std::max(ordered, other.ordered), fenced = std::max(fenced, other.fenced); }
  bool covers(u32 time, bool need_fence) const { return time <= (need_fence ? fenced : ordered); }
};

using Clock = std::vector<Progress>;  // by actor
using SharedClock = std::shared_ptr<const Clock>;

inline void include(Clock& clock, const Clock& other) {
  clock.resize(std::max(clock.size(), other.size()));
  for (size_t actor = 0; actor < other.size(); actor++) clock[actor].include(other[actor]);
}

// What one thread knows to have happened. Threads that passed a barrier together share one clock, and
// each keeps the progress of its own actors apart, so a barrier costs time linear in the thread count.
struct Knowledge {
  struct Own {
    Actor actor = NO_ACTOR;
    Progress progress;
  };
  static constexpr int PROGRAM = QUEUE_COUNT;

  SharedClock learned;
  std::array<Own, QUEUE_COUNT + 1> own;  // its queues, then the thread itself

  bool covers(Actor actor, u32 time, bool need_fence = false) const {
    if (actor < learned->size() && (*learned)[actor].covers(time, need_fence)) return true;
    for (const Own& each : own)
      if (each.actor == actor) return each.progress.covers(time, need_fence);
    return false;
  }

  // The lanes of a warp run one after another, so remembering the last result lets them share it.
  void acquire(const SharedClock& released) {
    static SharedClock last_learned, last_released, result;
    if (!released || released == learned) return;
    if (learned != last_learned || released != last_released) {
      Clock joined = *learned;
      include(joined, *released);
      last_learned = learned, last_released = released, result = std::make_shared<const Clock>(std::move(joined));
    }
    learned = result;
  }

  void fence() {
    static SharedClock last_learned, result;
    if (learned != last_learned) {
      Clock fenced = *learned;
      for (Progress& progress : fenced) progress.fenced = progress.ordered;
      last_learned = learned, result = std::make_shared<const Clock>(std::move(fenced));
    }
    learned = result;
    for (Own& each : own) each.progress.fenced = each.progress.ordered;
    own[PROGRAM].progress.ordered++;
  }
};

// What the arrivals at a barrier hand to those who wait there.
class Release {
 public:
  void add(Actor actor, Progress progress) {
    if (actor >= clock.size()) clock.resize(actor + 1);
    clock[actor].include(progress);
  }

  void add(const Clock& other) { include(clock, other); }

  void add(Knowledge& knowledge) {
    if (knowledge.learned != last_added) add(*(last_added = knowledge.learned));
    for (const Knowledge::Own& each : knowledge.own)
      if (each.actor != NO_ACTOR) add(each.actor, each.progress);
    knowledge.own[Knowledge::PROGRAM].progress.ordered++;  // what the thread does next is not released
  }

  SharedClock take() {
    last_added = nullptr;
    return std::make_shared<const Clock>(std::exchange(clock, {}));
  }

 private:
  Clock clock;
  SharedClock last_added;
};

}  // namespace emulator
