// Calls a handler as XLA's GPU runtime does. Gives the message of its error, or null.

#include <string.h>

#include "xla/ffi/api/c_api.h"

static char message[4096];

static XLA_FFI_Error* create_error(XLA_FFI_Error_Create_Args* request) {
  strncpy(message, request->message, sizeof(message) - 1);
  return reinterpret_cast<XLA_FFI_Error*>(message);
}

static XLA_FFI_Error* get_stream(XLA_FFI_Stream_Get_Args* request) {
  request->stream = request->ctx;
  return nullptr;
}

extern "C" const char* call_handler(XLA_FFI_Handler* handler, int stage, XLA_FFI_ExecutionContext* stream,
                                    const char* plan, int plan_bytes, void** addresses, int operands, int results,
                                    int64_t* shapes) {  // each buffer's rank, and then its extents
  XLA_FFI_Api api = {};
  api.XLA_FFI_Error_Create = create_error;
  api.XLA_FFI_Stream_Get = get_stream;

  XLA_FFI_Buffer buffers[16] = {};
  void* items[16];
  for (int i = 0; i < operands + results; ++i) {
    buffers[i].data = addresses[i];
    buffers[i].rank = *shapes++;
    buffers[i].dims = shapes;
    shapes += buffers[i].rank;
    items[i] = &buffers[i];
  }
  XLA_FFI_ByteSpan text = {plan, static_cast<size_t>(plan_bytes)};
  void* attribute = &text;

  XLA_FFI_CallFrame frame = {};
  frame.api = &api;
  frame.ctx = stream;
  frame.stage = static_cast<XLA_FFI_ExecutionStage>(stage);
  frame.args.size = operands;
  frame.args.args = items;
  frame.rets.size = results;
  frame.rets.rets = items + operands;
  frame.attrs.size = 1;
  frame.attrs.attrs = &attribute;
  return reinterpret_cast<const char*>(handler(&frame));
}
