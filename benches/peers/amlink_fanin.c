/* The workload `fanin` from C: every other rank sends words to rank 0, whose handler sums them. It prints one JSON object. */
#include <amlink.h>
#include <stdio.h>
#include <time.h>

enum { MESSAGES = 20000000 };

static void add(amlink_context *context, int sender, const void *data, size_t bytes, void *sum) {
  *(long *)sum += *(const long *)data;
}

int main(void) {
  long sum = 0;
  struct timespec start, end;
  amlink_handler adder;
  amlink_init();
  amlink_register(&adder, add, &sum);
  long count = amlink_rank() == 0 ? 0 : MESSAGES, senders = amlink_ranks() - 1;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long number = 0; number < count; number++) amlink_send(adder, 0, &number, sizeof number);
  amlink_quiesce();
  clock_gettime(CLOCK_MONOTONIC, &end);
  double seconds = (end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) * 1e-9;
  if (count == 0) printf("{\"msgs_per_s\": %.0f}\n", MESSAGES * senders / seconds);
  amlink_finalize();
  return count == 0 && sum != senders * MESSAGES * (MESSAGES - 1L) / 2;
}
