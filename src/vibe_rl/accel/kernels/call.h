// One call from XLA: its arrays, its options and its threads. Python has checked the shapes.
#pragma once
#include <fenv.h>
#include <sched.h>
#include <stdlib.h>

#include "product.h"
#include "xla/ffi/api/c_api.h"

// An array as a matrix of its last axis and all the others.
inline Matrix as_matrix(void* array) {
  auto buffer = (XLA_FFI_Buffer*)array;
  Index rows = 1, cols = buffer->rank ? buffer->dims[buffer->rank - 1] : 1;
  for (Index axis = 0; axis < buffer->rank - 1; axis++) rows *= buffer->dims[axis];
  return dense((float*)buffer->data, rows, cols);
}

// Tasks that the caller and its helpers take in turn. A helper may start after the call has
// returned, so the last one to leave frees this.
struct Team {
  void (*run)(const void* work, Index task, Index member);
  const void* work;
  Index tasks, taken, done, joined, holders;
  fenv_t rounding;  // With whether tiny numbers count as zero.

  static Index add(Index& count, Index more) {
    return __atomic_fetch_add(&count, more, __ATOMIC_ACQ_REL);
  }
  void take_tasks(Index member) {
    for (Index task; (task = add(taken, 1)) < tasks; add(done, 1)) run(work, task, member);
  }
  void leave() {
    if (add(holders, -1) == 1) free(this);
  }
  static void help(void* data) {
    auto team = (Team*)data;
    fenv_t own;
    fegetenv(&own);
    fesetenv(&team->rounding);
    team->take_tasks(add(team->joined, 1));
    fesetenv(&own);
    team->leave();
  }
};

struct Call {
  XLA_FFI_CallFrame* frame;

  Index args() const { return frame->args.size; }
  Index results() const { return frame->rets.size; }
  Matrix arg(Index i) const { return as_matrix(frame->args.args[i]); }
  Matrix result(Index i) const { return as_matrix(frame->rets.rets[i]); }
  template <class Options> Options options() const {
    return *(Options*)((XLA_FFI_Array*)frame->attrs.attrs[0])->data;
  }

  // Calls work(task, member) for each task, on XLA's own threads. `member` is below `tasks`, and no
  // two threads share one. The caller works too, so busy threads can only fail to help.
  template <class Work> void share(Index tasks, const Work& work) const {
    Index members = tasks > 1 ? least(tasks, threads()) : 1;
    auto team = members > 1 ? (Team*)malloc(sizeof(Team)) : nullptr;
    if (!team) {
      for (Index task = 0; task < tasks; task++) work(task, 0);
      return;
    }
    auto run = [](const void* w, Index task, Index member) { (*(const Work*)w)(task, member); };
    *team = {run, &work, tasks, 0, 0, 1, members, {}};
    fegetenv(&team->rounding);
    XLA_FFI_ThreadPool_Schedule_Args job = {sizeof job, nullptr, frame->ctx, Team::help, team};
    for (Index helper = 1; helper < members; helper++)
      if (failed(frame->api->XLA_FFI_ThreadPool_Schedule(&job))) Team::add(team->holders, -1);
    team->take_tasks(0);
    while (__atomic_load_n(&team->done, __ATOMIC_ACQUIRE) < tasks) sched_yield();
    team->leave();
  }

  Index threads() const {
    int64_t count = 1;
    XLA_FFI_ThreadPool_NumThreads_Args query = {sizeof query, nullptr, frame->ctx, &count};
    return failed(frame->api->XLA_FFI_ThreadPool_NumThreads(&query)) ? 1 : count;
  }

  bool failed(XLA_FFI_Error* error) const {
    XLA_FFI_Error_Destroy_Args drop = {sizeof drop, nullptr, error};
    if (error) frame->api->XLA_FFI_Error_Destroy(&drop);
    return error;
  }

  // XLA first calls a handler only to ask for its version. Minor versions only add fields, and we
  // read none of the newer ones, so we answer with XLA's own.
  bool answered() const {
    auto asked = frame->extension_start;
    if (!asked || asked->type != XLA_FFI_Extension_Metadata) return false;
    XLA_FFI_Metadata* answer = ((XLA_FFI_Metadata_Extension*)asked)->metadata;
    int minor = frame->api->api_version.minor_version;
    answer->api_version = {sizeof answer->api_version, nullptr, XLA_FFI_API_MAJOR, minor};
    answer->traits = 0;
    answer->state_type_id = XLA_FFI_UNKNOWN_TYPE_ID;
    return true;
  }
};

#define EXPORT extern "C" __attribute__((visibility("default")))
#define KERNEL(name)                                               \
  EXPORT XLA_FFI_Error* vibe_rl_##name(XLA_FFI_CallFrame* frame) { \
    if (!Call{frame}.answered()) name(Call{frame});                \
    return nullptr;                                                \
  }
