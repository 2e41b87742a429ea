// A stand-in for libnccl with one rank. Its collectives are copies, which the driver's stand-in queues.
#include <string.h>

struct Id {
  char bytes[128];
};
enum { SUCCESS = 0, INVALID_ARGUMENT = 4 };
static const Id ID = {"the id"};
static char communicator;

extern "C" {
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t len);

static int copy(const void* from, void* to, size_t count, int type, void* comm) {
  size_t size = type == 1 ? 1 : type == 7 ? 4 : type == 4 || type == 8 ? 8 : 0;
  return size && comm == &communicator ? cuMemcpyHtoDAsync_v2(to, from, count * size) : INVALID_ARGUMENT;
}

const char* ncclGetErrorString(int) { return "invalid argument"; }
int ncclGetUniqueId(Id* to) { return *to = ID, SUCCESS; }
int ncclCommInitRank(void** to, int ranks, Id id, int rank) {
  return ranks == 1 && rank == 0 && !memcmp(&id, &ID, sizeof id) ? (*to = &communicator, SUCCESS) : INVALID_ARGUMENT;
}
int ncclCommDestroy(void*) { return SUCCESS; }
int ncclBroadcast(const void* from, void* to, size_t count, int type, int root, void* comm) {
  return root ? INVALID_ARGUMENT : copy(from, to, count, type, comm);
}
static bool is_in_group;
static const void* sent;
int ncclGroupStart() { return is_in_group = true, SUCCESS; }
int ncclGroupEnd() { return is_in_group = false, SUCCESS; }
int ncclSend(const void* from, size_t, int, int peer) { return peer || !is_in_group ? INVALID_ARGUMENT : (sent = from, SUCCESS); }
int ncclRecv(void* to, size_t count, int type, int peer, void* comm) {
  return peer ? INVALID_ARGUMENT : copy(sent, to, count, type, comm);
}
int ncclAllGather(const void* from, void* to, size_t count, int type, void* comm) {
  return copy(from, to, count, type, comm);
}
int ncclAllReduce(const void* from, void* to, size_t count, int type, unsigned op, void* comm) {
  return op > 3 ? INVALID_ARGUMENT : copy(from, to, count, type, comm);
}
int ncclReduceScatter(const void* from, void* to, size_t count, int type, unsigned op, void* comm) {
  return ncclAllReduce(from, to, count, type, op, comm);
}
}
