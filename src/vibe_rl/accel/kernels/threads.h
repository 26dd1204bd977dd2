// Helper threads for a kernel's parts. XLA's own pool takes longer to wake than a small part takes.
//
// A helper looks for work for a moment before it sleeps, and offers its core to others between
// looks. The caller takes any part that is still open, so it never waits for a helper to arrive.
#pragma once
#include <fenv.h>
#include <pthread.h>
#include <sched.h>

#include "product.h"

class Crew {
  static constexpr int LOOKS = 2000;  // About half a millisecond's worth.

  // Only the caller that holds `busy` writes these, and only while no part is open or under way.
  void (*run)(const void* work, Index part) = nullptr;
  const void* work = nullptr;
  fenv_t rounding = {};  // With whether tiny numbers count as zero.
  Index helpers = 0;

  alignas(64) Index open = 0;  // The parts from 1 up to this have not been taken.
  alignas(64) Index unfinished = 0;
  alignas(64) Index sleepers = 0;
  pthread_mutex_t busy = PTHREAD_MUTEX_INITIALIZER, bed = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t alarm = PTHREAD_COND_INITIALIZER;

  static Index read(Index& x) { return __atomic_load_n(&x, __ATOMIC_SEQ_CST); }
  static void add(Index& x, Index more) { __atomic_fetch_add(&x, more, __ATOMIC_SEQ_CST); }

  bool took_part(bool helping) {
    Index part = read(open);
    while (part && !__atomic_compare_exchange_n(&open, &part, part - 1, false, __ATOMIC_SEQ_CST,
                                                __ATOMIC_SEQ_CST)) {}
    if (!part) return false;
    if (helping) fesetenv(&rounding);
    run(work, part);
    add(unfinished, -1);
    return true;
  }

  static void* help(void* self) {
    for (auto& crew = *(Crew*)self;;) {
      for (int look = 0; look < LOOKS; look++)
        if (crew.took_part(true)) look = 0;
        else sched_yield();
      pthread_mutex_lock(&crew.bed);
      add(crew.sleepers, 1);
      if (!read(crew.open)) pthread_cond_wait(&crew.alarm, &crew.bed);
      add(crew.sleepers, -1);
      pthread_mutex_unlock(&crew.bed);
    }
  }

 public:
  Index threads = 1;  // With the caller's.

  // Calls each(part) for every part. While another run has the helpers, this one works alone.
  template <class Work> void share(Index parts, const Work& each) {
    if (least(parts, threads) < 2 || pthread_mutex_trylock(&busy)) {
      for (Index part = 0; part < parts; part++) each(part);
      return;
    }
    for (pthread_t thread; helpers + 1 < least(parts, threads); helpers++)
      if (!pthread_create(&thread, nullptr, help, this)) pthread_detach(thread);
    run = [](const void* w, Index part) { (*(const Work*)w)(part); };
    work = &each;
    fegetenv(&rounding);
    add(unfinished, parts - 1);
    add(open, parts - 1);
    if (read(sleepers)) {
      pthread_mutex_lock(&bed);
      for (Index part = 1; part < parts; part++) pthread_cond_signal(&alarm);
      pthread_mutex_unlock(&bed);
    }
    each(0);
    while (took_part(false)) {}
    for (int look = 0; read(unfinished); look++)
      if (look > 10 * LOOKS) sched_yield();
    pthread_mutex_unlock(&busy);
  }
};

static Crew crew;
