// Has the names of libcublas. Its version is 13, its own RELEASE, and that of the libcublasLt that it was given.
extern "C" {
int cublasLt();

int cublasGetProperty(int which, int* to) {
  int levels[] = {13, RELEASE, cublasLt()};
  return *to = levels[which], 0;
}

// These have only to exist.
char cublasCreate_v2, cublasSetStream_v2, cublasLtCreate, cublasLtMatmul, cublasLtMatmulAlgoGetHeuristic;
#define DESCRIPTOR(name) char cublasLt##name##Create, cublasLt##name##SetAttribute, cublasLt##name##Destroy;
DESCRIPTOR(MatmulDesc)
DESCRIPTOR(MatrixLayout)
DESCRIPTOR(MatmulPreference)
#define ROUTINES(type) \
  char cublas##type##trsm_v2, cublas##type##trsmBatched, cublas##type##getrfBatched, cublas##type##geqrfBatched;
ROUTINES(S)
ROUTINES(D)
ROUTINES(Z)
}
