/* What is new in OpenSHMEM 1.5, through the type-generic routines. It needs 5 PEs, and is compiled as C and as C++. */
#include "shmem_common.h"

static long double memory[32];

#define COLLECTIVES(name, T) \
  static void collectives_##name(shmem_team_t team) { \
    int size = shmem_team_n_pes(team), place = shmem_team_my_pe(team); \
    T source[16], dest[16]; \
    for (int at = 0; at < 16; at++) source[at] = (T)(place + at); \
    CHECK(!shmem_broadcast(team, dest, source, 2, size - 1) && dest[1] == (T)size); \
    CHECK(!shmem_fcollect(team, dest, source, 2) && dest[2 * size - 1] == (T)size); \
    CHECK(!shmem_collect(team, dest, source, place) && dest[size * (size - 1) / 2 - 1] == (T)(2 * size - 3)); \
    CHECK(!shmem_alltoall(team, dest, source, 2) && dest[3] == (T)(2 + 2 * place)); \
    CHECK(!shmem_alltoalls(team, dest, source, 2, 3, 1) && dest[2] == (T)(1 + 3 * place)); \
    CHECK(!shmem_max_reduce(team, dest, source, 2) && dest[1] == (T)size); \
    CHECK(!shmem_min_reduce(team, dest, source, 2) && dest[1] == 1); \
    CHECK(!shmem_prod_reduce(team, dest, source, 2) && dest[1] == (size == 2 ? 2 : 6)); \
    CHECK(!shmem_sum_reduce(team, source, source, 2) && source[1] == (T)(size * (size + 1) / 2)); \
  }
RMA_TYPES(COLLECTIVES)

#define SIGNALS(name, T) \
  static void signals_##name(void) { \
    static uint64_t signal; \
    T ours[2] = {(T)me, 9}, *there = (T *)(void *)memory; \
    signal = 0, shmem_sync_all(); \
    shmem_put_signal(there, ours, 2, &signal, 4, SHMEM_SIGNAL_SET, next); \
    shmem_put_signal_nbi(SHMEM_CTX_DEFAULT, there + 2, ours, 1, &signal, 3, SHMEM_SIGNAL_ADD, next); \
    CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_GT, 4) == 7 && shmem_signal_fetch(&signal) == 7); \
    CHECK(there[0] == (T)previous && there[1] == 9 && shmem_g(there + 2, me) == (T)previous); \
    shmem_barrier_all(); \
  }
RMA_TYPES(SIGNALS)

#define SETS(name, T) \
  static void sets_##name(void) { \
    T *words = (T *)(void *)memory, got[5], wanted[3] = {8, 0, 2}; \
    int status[3] = {0, 1, 0}, none[3] = {1, 1, 1}; \
    size_t indices[3]; \
    words[0] = words[1] = words[2] = 0, shmem_sync_all(); \
    shmem_atomic_fetch_add_nbi(got, words, (T)7, next), shmem_atomic_fetch_inc_nbi(got + 1, words, next); \
    shmem_atomic_swap_nbi(got + 2, words + 2, (T)1, next); \
    shmem_atomic_compare_swap_nbi(got + 3, words + 2, (T)1, (T)2, next); \
    shmem_atomic_fetch_nbi(got + 4, words, next), shmem_quiet(); \
    CHECK(got[0] == 0 && got[1] == 7 && got[2] == 0 && got[3] == 1 && got[4] == 8); \
    shmem_wait_until_all_vector(words, 3, status, SHMEM_CMP_EQ, wanted); \
    shmem_wait_until_all(words, 3, status, SHMEM_CMP_GE, (T)2); \
    CHECK((shmem_wait_until_any(words, 3, NULL, SHMEM_CMP_NE, (T)0) | 2) == 2); /* Either 0 or 2 is right. */ \
    CHECK((shmem_test_any(words, 3, NULL, SHMEM_CMP_NE, (T)0) | 2) == 2); \
    CHECK(shmem_wait_until_some(words, 3, indices, status, SHMEM_CMP_LE, (T)2) == 1 && indices[0] == 2); \
    CHECK(shmem_test_some_vector(words, 3, indices, NULL, SHMEM_CMP_EQ, wanted) == 3); \
    CHECK(shmem_wait_until_any_vector(words, 3, none, SHMEM_CMP_EQ, wanted) == SIZE_MAX); \
    CHECK(!shmem_test_all(words, 3, NULL, SHMEM_CMP_GT, (T)0) && shmem_test_all(words, 3, none, SHMEM_CMP_GT, (T)9)); \
    shmem_barrier_all(); \
  }
ATOMIC_TYPES(SETS)

static void floats_and_bits(void) {
  static float single;
  static double twice;
  unsigned char bits = (unsigned char)(1 << me), all;
  double _Complex number = me + 1, sum;
  float before;
  shmem_atomic_set(&single, 1.5f, next), shmem_atomic_set(SHMEM_CTX_DEFAULT, &twice, 2.5, next), shmem_barrier_all();
  shmem_atomic_swap_nbi(&before, &single, -1.0f, next), shmem_quiet();
  CHECK(before == 1.5f && shmem_atomic_fetch(&single, next) == -1.0f && shmem_atomic_swap(&twice, 0.0, next) == 2.5);
  CHECK(!shmem_or_reduce(SHMEM_TEAM_WORLD, &all, &bits, 1) && all == 31);
  CHECK(!shmem_sum_reduce(SHMEM_TEAM_WORLD, &sum, &number, 1) && sum == 15);
}

int main(void) {
  static int from;
  shmem_team_t row, column, backwards, found;
  shmem_team_config_t config = {3};
  shmem_ctx_t context;
  begin(SHMEM_THREAD_SINGLE);
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 2, 3, NULL, 0, &found) && found == SHMEM_TEAM_INVALID);
  CHECK(shmem_team_my_pe(found) == -1 && shmem_team_create_ctx(found, 0, &context) && context == SHMEM_CTX_INVALID);
  CHECK(shmem_team_translate_pe(SHMEM_TEAM_SHARED, shmem_team_my_pe(SHMEM_TEAM_SHARED), SHMEM_TEAM_WORLD) == me);

  CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 3, NULL, 0, &row, NULL, 0, &column));
  CHECK(shmem_team_my_pe(row) == me % 3 && shmem_team_my_pe(column) == me / 3 && shmem_team_n_pes(row) == (me < 3 ? 3 : 2));
#define RUN_COLLECTIVES(name, T) collectives_##name(row);
#define RUN_SIGNALS(name, T) signals_##name();
#define RUN_SETS(name, T) sets_##name();
  RMA_TYPES(RUN_COLLECTIVES) RMA_TYPES(RUN_SIGNALS) ATOMIC_TYPES(RUN_SETS)
  floats_and_bits();

  CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 4, -2, 3, &config, SHMEM_TEAM_NUM_CONTEXTS, &backwards));
  CHECK((backwards == SHMEM_TEAM_INVALID) == me % 2);
  if (backwards != SHMEM_TEAM_INVALID) {
    config.num_contexts = 0;
    CHECK(!shmem_team_get_config(backwards, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3);
    CHECK(!shmem_team_create_ctx(backwards, SHMEM_CTX_PRIVATE, &context) && !shmem_ctx_get_team(context, &found));
    shmem_p(context, &from, me, (shmem_team_my_pe(found) + 1) % 3), shmem_ctx_quiet(context), shmem_sync(backwards);
    CHECK(from == (me + 2) % 6 && shmem_team_translate_pe(SHMEM_TEAM_WORLD, 1, backwards) == -1);
    shmem_ctx_destroy(context);
  }
  shmem_team_destroy(backwards), shmem_team_destroy(row), shmem_team_destroy(column);
  return end();
}
