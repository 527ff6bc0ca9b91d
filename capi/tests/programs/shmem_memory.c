/* The heap, the program's variables across a fork, threads, and the profiling interface. It needs 2 PEs. */
#include "shmem_common.h"
#include <pshmem.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, TURNS = 200 };
static char unused[256 << 20];
static const long constant = 77;
static long variable = 5, quiets, turns[THREADS], total;

void shmem_quiet(void) { __atomic_add_fetch(&quiets, 1, __ATOMIC_RELAXED), pshmem_quiet(); }

static void passes_on(char *block, size_t len) {
  CHECK(block && shmem_addr_accessible(block + len - 1, next));
  shmem_char_p(block + len - 1, (char)(me + 1), next), shmem_barrier_all();
  char *direct = shmem_ptr(block + len - 1, next);
  CHECK(block[len - 1] == previous + 1 && (!direct || *direct == me + 1) && shmem_ptr(block, me) == block);
  CHECK(!direct == (shmem_team_n_pes(SHMEM_TEAM_SHARED) == 1));
  shmem_barrier_all();
}

static void heap(void) {
  char *blocks[24], *first = shmem_malloc(100);
  for (int at = 0; at < 24; at++) passes_on(blocks[at] = shmem_malloc((size_t)1 << at), (size_t)1 << at);
  for (int at = 0; at < 24; at++) shmem_free(blocks[at * 7 % 24]);
  for (size_t alignment = 8; alignment <= 8 << 20; alignment *= 32) {
    char *block = shmem_align(alignment, 1000);
    CHECK((uintptr_t)block % alignment == 0), passes_on(block, 1000), shmem_free(block);
  }
  strcpy(first, "kept"), first = shmem_realloc(first, 5 << 20), passes_on(first, 5 << 20);
  CHECK(!shmem_realloc(first, (size_t)1 << 50) && !strcmp(first, "kept")), shmem_free(first);
  first = shmem_calloc(5, 1 << 20);
  CHECK(!first[0] && !first[(5 << 20) - 1]), shmem_free(first);
  CHECK(!shmem_malloc(0) && !shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX, 2) && !shmem_addr_accessible(&first, next));
}

static void child_has_its_own_variables(void) {
  int status, written[2];
  CHECK(!pipe(written) && !fflush(answers));
  pid_t child = fork();
  if (child == 0) {
    int is_as_it_was = read(written[0], &status, 1) == 1 && variable == 5 && unused[1 << 20] == 3;
    variable = 6, exit(!is_as_it_was);
  }
  variable = 7;
  CHECK(write(written[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
  shmem_barrier_all();
  CHECK(shmem_long_g(&variable, next) == 7 && shmem_char_g(unused + (1 << 20), next) == 3);
}

/* Each thread waits for its twin at the other PE, while the others make calls. */
static void *take_turns(void *turn) {
  shmem_ctx_t context;
  CHECK(!shmem_ctx_create(SHMEM_CTX_PRIVATE, &context));
  for (long count = 1, before; count <= TURNS; count++) {
    shmem_atomic_fetch_inc_nbi(context, &before, &total, next), shmem_atomic_set(context, (long *)turn, count, next), shmem_quiet();
    shmem_wait_until((long *)turn, SHMEM_CMP_GE, count);
  }
  shmem_ctx_destroy(context);
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  struct rusage usage;
  unused[1 << 20] = 3;
  begin(SHMEM_THREAD_MULTIPLE);
  CHECK(shmem_long_g(&constant, next) == 77 && shmem_long_g(&variable, next) == 5), shmem_barrier_all();
  child_has_its_own_variables();
  CHECK(!getrusage(RUSAGE_SELF, &usage) && usage.ru_maxrss < 200 << 10);
  heap();
  for (int at = 0; at < THREADS; at++) CHECK(!pthread_create(threads + at, NULL, take_turns, turns + at));
  for (int at = 0; at < THREADS; at++) CHECK(!pthread_join(threads[at], NULL));
  shmem_barrier_all();
  CHECK(total == THREADS * TURNS && quiets == total);
  return end();
}
