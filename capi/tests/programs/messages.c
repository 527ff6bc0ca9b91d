/* All of amlink.h, in a program that also uses MPI and OpenSHMEM. It needs 3 ranks. */
#include "shmem_common.h"
#include <amlink.h>
#include <mpi.h>

enum { MESSAGES = 20000, LONG_BYTES = 300000 };
static amlink_handler counter, relay, mirror;

static void count(amlink_context *context, int sender, const void *data, size_t bytes, void *counted) {
  CHECK(context && sender == previous && bytes == sizeof(long) && *(const long *)data == (*(long *)counted)++);
}

static void pass_on(amlink_context *context, int sender, const void *data, size_t bytes, void *ended) {
  int left = *(const int *)data - 1;
  CHECK(sender == previous && bytes == sizeof left);
  left ? amlink_forward(context, relay, (amlink_rank() + 1) % amlink_ranks(), &left, sizeof left) : (void)++*(int *)ended;
}

static void reflect(amlink_context *context, int sender, const void *data, size_t bytes, void *user) {
  CHECK(sender == previous && !user && (uintptr_t)data % 8 == 0);
  if (bytes) amlink_reply(context, data, bytes), amlink_reply(context, "second", 6);
}

static int has_ended(void *ended) { return *(int *)ended == 1; }

int main(void) {
  static char text[LONG_BYTES], reply[LONG_BYTES];
  long counted = 0, seen = 0, sum;
  int ended = 0, hops = 100;
  amlink_init();
  amlink_register(&counter, count, &counted), amlink_register(&relay, pass_on, &ended), amlink_register(&mirror, reflect, NULL);
  begin(SHMEM_THREAD_SINGLE), MPI_Init(NULL, NULL);
  CHECK(amlink_rank() == me && amlink_ranks() == pes);

  amlink_region_begin("sends");
  for (long number = 0; number < MESSAGES; number++) amlink_send(counter, next, &number, sizeof number);
  while (seen < MESSAGES) amlink_poll(), amlink_lock(), seen = counted, amlink_unlock();
  amlink_quiesce(), amlink_region_end("sends");

  amlink_lock();
  for (long number = MESSAGES; number < 2 * MESSAGES; number++) amlink_send(counter, next, &number, sizeof number);
  CHECK(counted >= MESSAGES), seen = counted, amlink_send(relay, next, &hops, sizeof hops), CHECK(counted == seen);
  amlink_unlock();
  amlink_wait_until(has_ended, &ended), amlink_quiesce();
  MPI_Allreduce(&counted, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  CHECK(sum == 2L * MESSAGES * pes);

  for (int at = 0; at < LONG_BYTES; at++) text[at] = (char)(at % 101 + me);
  for (size_t len = 0; len <= LONG_BYTES; len = 8 * len + 1)
    CHECK(amlink_call(mirror, next, text, len, reply, sizeof reply) == len && !memcmp(text, reply, len));
  MPI_Finalize(), amlink_finalize();
  CHECK(shmem_char_g(text, next) == next);
  return end();
}
