// Has the names of libcusolver. Its version is its own RELEASE, and those of the libcusparse and libcublasLt that it
// was given.
extern "C" {
int cusparse();
int cublasLt();

int cusolverGetProperty(int which, int* to) {
  int levels[] = {RELEASE, cusparse(), cublasLt()};
  return *to = levels[which], 0;
}

// These have only to exist.
char cusolverDnCreate, cusolverDnSetStream, cusolverDnCreateSyevjInfo, cusolverDnCreateGesvdjInfo;
#define ROUTINE(name) char cusolverDn##name, cusolverDn##name##_bufferSize;
#define ROUTINES(type, orgqr, syev)                                                                      \
  ROUTINE(type##potrf) ROUTINE(type##potrfBatched) ROUTINE(type##getrf) ROUTINE(type##geqrf)             \
  ROUTINE(type##orgqr) ROUTINE(type##syev##d) ROUTINE(type##syev##jBatched) ROUTINE(type##gesvdj)        \
  ROUTINE(type##gesvdjBatched)
ROUTINES(S, orgqr, syev)
ROUTINES(D, orgqr, syev)
ROUTINES(Z, ungqr, heev)
}
