/* Active messages: every rank sends numbers to rank 0, whose handler adds them up. */
#include <amlink.h>
#include <stdio.h>

static void add(amlink_context *context, int sender, const void *data, size_t bytes, void *sum) {
  *(long *)sum += *(const long *)data;
}

int main(void) {
  long sum = 0;
  amlink_handler adder;
  amlink_init();
  amlink_register(&adder, add, &sum);

  for (long number = 1; number <= 1000; number++) amlink_send(adder, 0, &number, sizeof number);
  amlink_quiesce();

  if (amlink_rank() == 0) printf("the sum is %ld\n", sum);
  int is_right = sum == (amlink_rank() == 0 ? 500500L * amlink_ranks() : 0);
  amlink_finalize();
  return !is_right;
}
