/* What OpenSHMEM 1.4 has, so that another library can give the same answers. It needs 4 PEs. */
#include "shmem_common.h"

enum { LEN = 12, LONG_LEN = 50000 };
static long double statics[LEN];
static long long_static[LONG_LEN], sync_array[2][SHMEM_SYNC_SIZE], lock, counter;
static void *memory;

#define ACCESSES(name, T) \
  static void access_##name(void) { \
    T *there = memory, ours[LEN], got[LEN] = {0}; \
    for (int at = 0; at < LEN; at++) ours[at] = (T)(20 * me + at), there[at] = 0; \
    shmem_barrier_all(); \
    shmem_##name##_put(there, ours, 2, next), shmem_##name##_put_nbi(there + 2, ours + 5, 2, next); \
    shmem_##name##_p(there + 4, (T)-3, next), shmem_ctx_##name##_p(SHMEM_CTX_DEFAULT, there + 5, 7, next); \
    shmem_##name##_iput(there + 6, ours, 2, 3, 3, next); \
    shmem_barrier_all(); \
    shmem_##name##_get(got, there, 3, previous), shmem_##name##_get_nbi(got + 3, there + 3, 2, previous); \
    got[5] = shmem_##name##_g(there + 4, previous), shmem_##name##_iget(got + 6, there + 6, 1, 2, 3, previous); \
    shmem_quiet(); \
    SAY_ALL(there, LEN); \
    SAY_ALL(got, LEN); \
    shmem_barrier_all(); \
  }
RMA_TYPES(ACCESSES)

#define ATOMICS(name, T) \
  static void atomics_##name(void) { \
    T *word = memory; \
    word[0] = word[1] = word[2] = 5; \
    shmem_barrier_all(); \
    for (int turn = 0; turn < 20; turn++) shmem_##name##_atomic_add(word, 3, 0), shmem_##name##_atomic_inc(word, 0); \
    CHECK(shmem_##name##_atomic_fetch_add(word + 1, 2, next) == 5 && shmem_##name##_atomic_fetch_inc(word + 1, next) == 7); \
    CHECK(shmem_##name##_atomic_compare_swap(word + 1, 1, 9, next) == 8); \
    CHECK(shmem_##name##_atomic_compare_swap(word + 1, 8, (T)-9, next) == 8); \
    CHECK(shmem_##name##_atomic_swap(word + 1, (T)me, next) == (T)-9 && shmem_##name##_atomic_fetch(word + 1, next) == (T)me); \
    shmem_##name##_atomic_set(word + 2, 6, next); \
    shmem_##name##_wait_until(word + 2, SHMEM_CMP_GT, 5); \
    CHECK(shmem_##name##_test(word + 2, SHMEM_CMP_EQ, 6) && !shmem_##name##_test(word + 2, SHMEM_CMP_LT, 6)); \
    shmem_barrier_all(); \
    SAY_ALL(word, 3); \
  }
#define PORTABLE_ATOMIC_TYPES(X) X(int, int) X(long, long) X(longlong, long long) X(uint, unsigned) X(ulong, unsigned long)
PORTABLE_ATOMIC_TYPES(ATOMICS)

#define BITS(name, T) \
  static void bits_##name(void) { \
    T *word = memory; \
    word[0] = word[1] = word[2] = word[3] = 0x3c; \
    shmem_barrier_all(); \
    shmem_##name##_atomic_and(word, ~((T)1 << me), 0), shmem_##name##_atomic_or(word + 1, (T)1 << me, 0); \
    shmem_##name##_atomic_xor(word + 2, (T)3 << me, 0); \
    CHECK(shmem_##name##_atomic_fetch_and(word + 3, 0x0f, next) == 0x3c); \
    CHECK(shmem_##name##_atomic_fetch_or(word + 3, 1, next) == 0x0c); \
    CHECK(shmem_##name##_atomic_fetch_xor(word + 3, 5, next) == 0x0d); \
    shmem_barrier_all(); \
    SAY_ALL(word, 4); \
  }
BITWISE_TYPES(BITS)

static void long_put_is_fenced_before_its_flag(long *data) {
  static long flag, ours[LONG_LEN];
  for (int at = 0; at < LONG_LEN; at++) ours[at] = at + me;
  flag = 0;
  shmem_barrier_all();
  shmem_long_p(data, -1, next), shmem_fence();
  shmem_putmem(data, ours, sizeof ours, next), shmem_fence(), shmem_long_p(&flag, 1, next);
  shmem_long_wait_until(&flag, SHMEM_CMP_NE, 0);
  for (int at = 0; at < LONG_LEN; at++) CHECK(data[at] == at + previous);
  shmem_barrier_all();
  memset(ours, 0, sizeof ours), shmem_get64_nbi(ours, data, LONG_LEN, next), shmem_quiet();
  for (int at = 0; at < LONG_LEN; at++) CHECK(ours[at] == at + me);
  shmem_barrier_all();
}

static void locks(void) {
  /* Open MPI 5.0 hangs if some PEs test a lock while others wait for it. */
  int may_test = !strncmp(SHMEM_VENDOR_STRING, "amlink", 6);
  for (int turn = 0; turn < 50; turn++) {
    if (turn % 2 || !may_test)
      shmem_set_lock(&lock);
    else
      while (shmem_test_lock(&lock)) continue;
    shmem_long_p(&counter, shmem_long_g(&counter, 1) + 1, 1);
    shmem_clear_lock(&lock);
  }
  shmem_barrier_all();
  CHECK(counter == (me == 1 ? 50 * pes : 0));
}

/* The even and the odd PEs are active sets at once. */
static void active_sets(int start, int log_stride, int size) {
  static long source[8], dest[16], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 8];
  static double real[2], real_work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 2];
#define SET start, log_stride, size
#define THEN(call) \
  memset(dest, 0, sizeof dest), shmem_barrier(SET, sync_array[0]), call, shmem_barrier(SET, sync_array[0]); \
  SAY_ALL(dest, 16)
  for (int at = 0; at < 8; at++) source[at] = 10 * me + at + 1;
  THEN(shmem_broadcast64(dest, source, 3, 1, SET, sync_array[1]));
  THEN(shmem_fcollect64(dest, source, 2, SET, sync_array[1]));
  THEN(shmem_collect64(dest, source, 1 + me, SET, sync_array[1]));
  THEN(shmem_alltoall32(dest, source, 4, SET, sync_array[1]));
  THEN(shmem_alltoalls64(dest, source, 3, 2, 1, SET, sync_array[1]));
  THEN(shmem_long_sum_to_all(dest, source, 8, SET, work, sync_array[1]));
  THEN(shmem_long_prod_to_all(dest, source, 8, SET, work, sync_array[1]));
  THEN(shmem_long_min_to_all(dest, source, 8, SET, work, sync_array[1]));
  THEN(shmem_long_xor_to_all(dest, source, 8, SET, work, sync_array[1]));
  real[0] = me + 0.5;
  THEN(shmem_double_max_to_all(real + 1, real, 1, SET, real_work, sync_array[1]));
  SAY_ALL(real, 2);
  shmem_barrier_all();
}

int main(void) {
  for (int at = 0; at < 2 * SHMEM_SYNC_SIZE; at++) sync_array[at / SHMEM_SYNC_SIZE][at % SHMEM_SYNC_SIZE] = SHMEM_SYNC_VALUE;
  begin(SHMEM_THREAD_SINGLE);
  long *heap = shmem_malloc(sizeof long_static);
  for (int is_static = 0; is_static < 2; is_static++) {
    memory = is_static ? (void *)statics : heap;
#define RUN_ACCESSES(name, T) access_##name();
#define RUN_ATOMICS(name, T) atomics_##name();
#define RUN_BITS(name, T) bits_##name();
    RMA_TYPES(RUN_ACCESSES) PORTABLE_ATOMIC_TYPES(RUN_ATOMICS) BITWISE_TYPES(RUN_BITS)
    long_put_is_fenced_before_its_flag(is_static ? long_static : heap);
  }
  locks();
  active_sets(0, 0, pes), active_sets(me % 2, 1, pes / 2);
  shmem_free(heap);
  return end();
}
