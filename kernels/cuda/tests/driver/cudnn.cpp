// A stand-in for libcudnn. It computes nothing: a convolution writes the math that it was run with into the first
// byte of its result.
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { SUCCESS = 0, BAD_PARAM = 2000 };
enum { DETERMINISTIC = 1 };
enum { HANDLE_ATTRIBUTE = 2701, JSON_ATTRIBUTE = 2702, DEVICE_DESCRIPTOR = 38 };

struct Descriptor {
  int math, groups;
  void* handle;
  bool is_final;
};

struct Candidate {
  int algorithm, status;
  float time;
  size_t memory;
  int determinism, math, reserved[3];
};

// So that a test can choose it, the math that is proposed is one less than the number of groups.
static int propose(Descriptor* conv, int* count, Candidate* ranked) {
  ranked[0] = {1, SUCCESS, 0, 0, DETERMINISTIC, conv->groups - 1};
  return *count = 1, SUCCESS;
}

static size_t workspace_of(Descriptor* conv) { return 64 + conv->math; }

static int run(Descriptor* conv, size_t workspace, char* result) {
  return workspace == workspace_of(conv) ? (*result = conv->math, SUCCESS) : BAD_PARAM;
}

static int create(Descriptor** to) { return *to = new Descriptor{}, SUCCESS; }

extern "C" {
size_t cudnnGetVersion() { return 91900; }

// Its version is 9, its own RELEASE, and that of the part that it finds. Like cuDNN, it looks by name at run time.
int cudnnGetProperty(int which, int* to) {
  void* part = dlopen("libcudnn_engines_precompiled.so.9", RTLD_NOW);
  int levels[] = {9, RELEASE, part ? ((int (*)())dlsym(part, "cudnn_engines_precompiled"))() : 0};
  return *to = levels[which], SUCCESS;
}

int cudnnCreate(Descriptor** to) { return create(to); }
int cudnnCreateTensorDescriptor(Descriptor** to) { return create(to); }
int cudnnCreateFilterDescriptor(Descriptor** to) { return create(to); }
int cudnnCreateConvolutionDescriptor(Descriptor** to) { return create(to); }
int cudnnSetStream() { return SUCCESS; }
int cudnnSetTensorNdDescriptor() { return SUCCESS; }
int cudnnSetFilterNdDescriptor() { return SUCCESS; }
int cudnnSetConvolutionNdDescriptor() { return SUCCESS; }
int cudnnSetConvolutionGroupCount(Descriptor* conv, int groups) { return conv->groups = groups, SUCCESS; }
int cudnnSetConvolutionMathType(Descriptor* conv, int math) { return conv->math = math, SUCCESS; }

#define DIRECTION(name)                                                                                             \
  int cudnnGetConvolution##name##Algorithm_v7(void*, void*, void*, Descriptor* conv, void*, int, int* count,        \
                                              Candidate* ranked) {                                                  \
    return propose(conv, count, ranked);                                                                            \
  }                                                                                                                 \
  int cudnnGetConvolution##name##WorkspaceSize(void*, void*, void*, Descriptor* conv, void*, int, size_t* to) {     \
    return *to = workspace_of(conv), SUCCESS;                                                                       \
  }                                                                                                                 \
  int cudnnConvolution##name(void*, void*, void*, void*, void*, void*, Descriptor* conv, int, void*,                \
                             size_t workspace, void*, void*, char* result) {                                        \
    return run(conv, workspace, result);                                                                            \
  }
DIRECTION(Forward)
DIRECTION(BackwardData)
DIRECTION(BackwardFilter)

int cudnnBackendCreateDescriptor(int kind, Descriptor** to) {
  return kind == DEVICE_DESCRIPTOR ? create(to) : BAD_PARAM;
}
int cudnnBackendDestroyDescriptor(Descriptor* device) { return delete device, SUCCESS; }
int cudnnBackendSetAttribute(Descriptor* device, int name, int, int64_t count, void** handles) {
  return name == HANDLE_ATTRIBUTE && count == 1 ? (device->handle = handles[0], SUCCESS) : BAD_PARAM;
}
int cudnnBackendFinalize(Descriptor* device) { return device->handle ? (device->is_final = true, SUCCESS) : BAD_PARAM; }
int cudnnBackendGetAttribute(Descriptor* device, int name, int, int64_t capacity, int64_t* len, char* text) {
  const char json[] = R"({"deviceVer":900})";
  *len = sizeof json;
  if (!device->is_final || name != JSON_ATTRIBUTE || (text && capacity < *len)) return BAD_PARAM;
  if (text) memcpy(text, json, sizeof json);
  return SUCCESS;
}
}
