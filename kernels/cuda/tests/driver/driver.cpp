// A stand-in for libcuda. Its memory is the host's, and like a busy GPU it does queued work only when it is
// waited for. It loads kernels but cannot run them.
#include <stdlib.h>
#include <string.h>

#include <functional>
#include <vector>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201 };

static std::vector<std::function<void()>> queue;
static size_t done;
static thread_local void* current;

static int later(std::function<void()> work) { return current ? (queue.push_back(work), SUCCESS) : INVALID_CONTEXT; }

static int wait_for(size_t position) {
  while (done < position) queue[done++]();
  return SUCCESS;
}

template <class T, class V>
static int answer(T* to, V value) {
  return *to = value, SUCCESS;
}

extern "C" {
int cuInit() { return SUCCESS; }
int cuDriverGetVersion(int* to) { return answer(to, 99000); }
int cuDeviceGetCount(int* to) { return answer(to, 1); }
int cuDeviceGet(int* to, int ordinal) { return answer(to, ordinal); }
int cuDeviceGetAttribute(int* to, int name) { return answer(to, name == 75 ? 9 : 0); }
int cuDevicePrimaryCtxRetain(void** to) { return answer(to, &queue); }
int cuCtxSetCurrent(void* context) { return answer(&current, context); }
int cuStreamCreate(void** to) { return answer(to, &queue); }
int cuStreamSynchronize() { return wait_for(queue.size()); }
int cuDeviceGetDefaultMemPool(void** to) { return answer(to, &queue); }
int cuMemPoolSetAttribute() { return SUCCESS; }
int cuMemPoolTrimTo() { return SUCCESS; }
int cuMemAllocFromPoolAsync(void** to, size_t len) { return len >> 30 ? OUT_OF_MEMORY : answer(to, malloc(len)); }
int cuMemFreeAsync(void* address) { return later([=] { free(address); }); }
int cuMemsetD8Async(void* to, unsigned char value, size_t len) { return later([=] { memset(to, value, len); }); }
int cuMemHostAlloc(void** to, size_t len) { return answer(to, malloc(len)); }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t len) { return later([=] { memcpy(to, from, len); }); }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t len) { return later([=] { memcpy(to, from, len); }); }
int cuEventCreate(size_t** to) { return answer(to, new size_t(0)); }
int cuEventRecord(size_t* event) { return answer(event, queue.size()); }
int cuStreamWaitEvent() { return SUCCESS; }
int cuEventSynchronize(size_t* event) { return wait_for(*event); }
int cuModuleLoadData(void** to, void* image) {
  return memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : answer(to, &queue);
}
int cuModuleGetFunction(void** to, void*, char* name) {
  return strstr(name, "kernel_") ? answer(to, &queue) : INVALID_VALUE;
}

int cuLaunchKernel(void*, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned, void*,
                   size_t** params) {
  size_t count = params[0][0], team = params[0][1];
  return blocks == (count * team + threads - 1) / threads ? later([] {}) : INVALID_VALUE;
}
}
