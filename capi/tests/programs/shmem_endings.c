/* The ways in which a program of OpenSHMEM or of active messages ends, other than by finalising. PE 1 does what is named. */
#include <amlink.h>
#include <shmem.h>
#include <stdlib.h>
#include <string.h>

static long word[2];

static void misbehave(amlink_context *context, int sender, const void *data, size_t bytes, void *user) {
  (void)context, (void)sender, (void)data, (void)bytes, (void)user, shmem_long_atomic_inc(word + 1, 0);
}

static void *kept;
static void clean_up(void) { shmem_free(kept); }

/* What must hold in a program that then returns without finalising. */
static int is_right(void) {
  static const struct { const char *name; int number; } relocated = {"three", 3};
  static long flags[2][2];
  int seen[2] = {0}, other = 1 - _my_pe();
  for (int turn = 0; turn < 200; turn++) seen[turn % 2] |= 1 << shmem_long_test_any(flags[turn % 2], 2, NULL, SHMEM_CMP_EQ, 0);
  const int *own = shmem_ptr(&relocated.number, _my_pe());
  return seen[0] == 3 && seen[1] == 3 && shmem_int_g(&relocated.number, other) == 3 && own && *own == 3;
}

int main(int argc, char **argv) {
#define IS(how) (argc > 1 && !strcmp(argv[1], how))
  amlink_handler handler, unset = {0};
  if (IS("early")) shmem_quiet();
  if (IS("implicit")) atexit(clean_up);
  if (IS("again")) shmem_init(), shmem_finalize(), amlink_init();
  start_pes(0);
  if (IS("implicit")) return kept = shmem_malloc(8), shmem_long_p(word, 1, 0), !is_right();
  amlink_init(), amlink_register(&handler, misbehave, NULL);
  long *block = shmem_malloc(IS("sizes") ? 8 + 64 * _my_pe() : 8);
  if (_my_pe() == 1) {
    if (IS("address")) shmem_long_put((long *)0x1230, word, 1, 0);
    if (IS("beyond")) shmem_getmem(malloc(1 << 30), block, 1 << 30, 0);
    if (IS("pe")) shmem_long_atomic_add(word, 1, 7);
    if (IS("unaligned")) shmem_long_atomic_add((long *)((char *)word + 1), 1, 0);
    if (IS("free")) shmem_free(block + 1);
    if (IS("exit")) shmem_global_exit(42);
    if (IS("handler")) amlink_send(handler, 1, NULL, 0);
    if (IS("unset")) amlink_send(unset, 0, word, 8);
    if (IS("unset call")) amlink_call(unset, 0, word, 8, NULL, 0);
    if (IS("rank")) amlink_send(handler, -2, word, 8);
    if (IS("locked")) amlink_lock(), amlink_quiesce();
  }
  shmem_long_wait_until(word, SHMEM_CMP_EQ, 1);
}
