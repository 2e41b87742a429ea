// Arrays made from nothing.
#include "work.cuh"

KERNEL(count, integer, View<W> out) {
  for (i64 item : work) out.set(item, item);
}
