/* Everyday OpenSHMEM 1.4, on the heap and on static variables, with any even number of PEs. It prints one JSON object, with the
 * nanoseconds that each row takes.
 *
 *   shmem_sweep [PATTERN]     a regular expression that picks rows by name
 *
 * Rows of accesses pair each even PE with the next. A row's name ends in its bytes. */
#include <regex.h>
#include <shmem.h>
#include <stdio.h>
#include <time.h>

enum { MOST_PES = 8, MOST_BYTES = 1 << 20, WORDS = MOST_BYTES / 8, WINDOW = 64 };
static const double ROW_SECONDS = 0.015;

struct memory {
  long flag, gap[15], counter, lock, more[14], source[WORDS], dest[WORDS];
};
static struct memory statics, *symmetric;
static long local[WORDS], syncs[3][SHMEM_SYNC_SIZE], work[WORDS / 2 + SHMEM_REDUCE_MIN_WRKDATA_SIZE], turn, calls;
static int me, pes, peer, is_first, bytes;
static unsigned long state;
static const char *where;
static regex_t wanted;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

/* The seconds that PE 0 measures for `count` steps at all PEs. */
static double time_steps(void (*step)(void), long count) {
  static double seconds;
  shmem_barrier_all();
  double start = now();
  for (long i = 0; i < count; i++) step();
  shmem_barrier_all();
  seconds = now() - start;
  shmem_barrier_all();
  return shmem_double_g(&seconds, 0);
}

static void row(const char *name, void (*step)(void)) {
  static int rows;
  char whole[64];
  snprintf(whole, sizeof whole, "%s %s %d", where, name, bytes);
  if (regexec(&wanted, whole, 0, NULL, 0)) return;
  long count = 2;
  double seconds;
  time_steps(step, count);
  while ((seconds = time_steps(step, count)) < ROW_SECONDS) count *= 2;
  if (me == 0) printf("%s\"%s\": %.1f", rows++ ? ", " : "{", whole, seconds / count * 1e9);
}

static unsigned long draw(void) { return (state = state * 6364136223846793005u + 1442695040888963407u) >> 33; }
#define FIRST(name, body) \
  static void name(void) { \
    if (is_first) body; \
  }
#define WINDOW_OF(name, body) \
  static void name(void) { \
    for (int i = 0; i < WINDOW && is_first; i++) body; \
    shmem_quiet(); \
  }
FIRST(put, (shmem_putmem(symmetric->dest, local, bytes, peer), shmem_quiet()))
FIRST(get, shmem_getmem(local, symmetric->source, bytes, peer))
FIRST(strided_put, (shmem_long_iput(symmetric->dest, local, 2, 1, bytes / 8, peer), shmem_quiet()))
FIRST(strided_get, shmem_long_iget(local, symmetric->source, 1, 2, bytes / 8, peer))
FIRST(get_word, local[0] = shmem_long_g(symmetric->source + draw() % 1024, peer))
FIRST(fetch_add, shmem_long_atomic_fetch_add(&symmetric->counter, 1, peer))
FIRST(compare_swap, shmem_long_atomic_compare_swap(&symmetric->counter, 0, 1, peer))
FIRST(swap, shmem_long_atomic_swap(&symmetric->counter, 1, peer))
WINDOW_OF(puts_nbi, shmem_putmem_nbi((char *)symmetric->dest + i * bytes, local, bytes, peer))
WINDOW_OF(gets_nbi, shmem_getmem_nbi((char *)local + i * bytes, symmetric->source, bytes, peer))
WINDOW_OF(put_words, shmem_long_p(symmetric->dest + draw() % WORDS, i, peer))

static void random_adds(void) {
  for (int i = 0; i < 1024; i++) shmem_long_atomic_add(symmetric->dest + draw() % WORDS, 1, draw() % pes);
}

static void ping_pong(void) {
  if (!is_first) shmem_long_wait_until(&symmetric->flag, SHMEM_CMP_GT, turn);
  if (bytes) shmem_putmem(symmetric->dest, local, bytes, peer), shmem_fence();
  shmem_long_p(&symmetric->flag, turn + 1, peer);
  if (is_first) shmem_long_wait_until(&symmetric->flag, SHMEM_CMP_GT, turn);
  turn++;
}

static void locked_update(void) {
  shmem_set_lock(&symmetric->lock);
  shmem_long_p(&symmetric->counter, shmem_long_g(&symmetric->counter, 0) + 1, 0);
  shmem_clear_lock(&symmetric->lock);
}

/* A broadcast does not synchronise, so each is followed by the barrier that makes its pSync free again. */
#define ALL 0, 0, pes
#define SYNC syncs[calls++ % 2]
static void broadcast(void) { shmem_broadcast64(symmetric->dest, symmetric->source, bytes / 8, 0, ALL, SYNC), shmem_barrier_all(); }
static void reduce(void) { shmem_long_sum_to_all(symmetric->dest, symmetric->source, bytes / 8, ALL, work, SYNC); }
static void fcollect(void) { shmem_fcollect64(symmetric->dest, symmetric->source, bytes / 8, ALL, SYNC); }
static void collect(void) { shmem_collect64(symmetric->dest, symmetric->source, bytes / 8, ALL, SYNC); }
static void alltoall(void) { shmem_alltoall64(symmetric->dest, symmetric->source, bytes / 8, ALL, SYNC); }
static void pair_barrier(void) { shmem_barrier(me & ~1, 0, 2, syncs[2]); }

#define SIZES(...) \
  for (int sizes[] = {__VA_ARGS__}, at = 0; at < (int)(sizeof sizes / sizeof *sizes) && (bytes = sizes[at], 1); at++)

int main(int argc, char **argv) {
  for (int at = 0; at < 3 * SHMEM_SYNC_SIZE; at++) syncs[at / SHMEM_SYNC_SIZE][at % SHMEM_SYNC_SIZE] = SHMEM_SYNC_VALUE;
  shmem_init();
  me = shmem_my_pe(), pes = shmem_n_pes(), peer = me ^ 1, is_first = me % 2 == 0, state = me;
  if (pes % 2 || pes > MOST_PES || regcomp(&wanted, argc > 1 ? argv[1] : ".", REG_EXTENDED)) shmem_global_exit(2);
  struct memory *heap = shmem_calloc(1, sizeof *heap);
  for (int is_static = 0; is_static < 2; is_static++) {
    symmetric = is_static ? &statics : heap, where = is_static ? "static" : "heap", turn = 0;
    SIZES(8, 1024, 65536, MOST_BYTES) row("put", put), row("get", get);
    SIZES(8, 1024) row("window of puts", puts_nbi), row("window of gets", gets_nbi);
    SIZES(1024) row("strided put", strided_put), row("strided get", strided_get);
    SIZES(8) row("window of p", put_words), row("g", get_word), row("random adds", random_adds);
    SIZES(8) row("fetch_add", fetch_add), row("compare_swap", compare_swap), row("swap", swap), row("lock", locked_update);
    SIZES(0, 1024) row("ping-pong", ping_pong);
    SIZES(8, 1024, 65536) {
      row("broadcast", broadcast), row("reduce", reduce), row("fcollect", fcollect), row("collect", collect), row("alltoall", alltoall);
    }
  }
  where = "no";
  SIZES(0) row("barrier_all", shmem_barrier_all), row("sync_all", shmem_sync_all), row("barrier of a pair", pair_barrier);
  if (me == 0) puts("}");
  shmem_free(heap);
  shmem_finalize();
}
