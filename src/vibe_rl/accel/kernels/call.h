// One call from XLA: its arrays and its options. Python has checked the shapes.
#pragma once
#include "product.h"
#include "xla/ffi/api/c_api.h"

// An array as a matrix of its last axis and all the others.
inline Matrix as_matrix(void* array) {
  auto buffer = (XLA_FFI_Buffer*)array;
  Index rows = 1, cols = buffer->rank ? buffer->dims[buffer->rank - 1] : 1;
  for (Index axis = 0; axis < buffer->rank - 1; axis++) rows *= buffer->dims[axis];
  return dense((float*)buffer->data, rows, cols);
}

struct Call {
  XLA_FFI_CallFrame* frame;

  Index args() const { return frame->args.size; }
  Index results() const { return frame->rets.size; }
  Matrix arg(Index i) const { return as_matrix(frame->args.args[i]); }
  Matrix result(Index i) const { return as_matrix(frame->rets.rets[i]); }
  template <class Options> Options options() const {
    return *(Options*)((XLA_FFI_Array*)frame->attrs.attrs[0])->data;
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
