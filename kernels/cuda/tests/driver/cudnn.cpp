// Has the names of libcudnn. Its version is 9, its own RELEASE, and that of the part that it finds.
#include <dlfcn.h>

extern "C" {
// Like cuDNN, it looks for its part by name at run time.
int cudnnGetProperty(int which, int* to) {
  void* part = dlopen("libcudnn_engines_precompiled.so.9", RTLD_NOW);
  int levels[] = {9, RELEASE, part ? ((int (*)())dlsym(part, "cudnn_engines_precompiled"))() : 0};
  return *to = levels[which], 0;
}

// These have only to exist.
char cudnnGetVersion, cudnnCreate, cudnnSetStream, cudnnBackendCreateDescriptor, cudnnBackendDestroyDescriptor,
    cudnnBackendSetAttribute, cudnnBackendGetAttribute, cudnnBackendFinalize, cudnnBackendExecute;
}
