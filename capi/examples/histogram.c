/* OpenSHMEM: every PE counts random numbers in a table that is spread over all PEs. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { BINS = 1000, DRAWS = 100000 };

int main(void) {
  shmem_init();
  int me = shmem_my_pe(), pes = shmem_n_pes();
  long *bins = shmem_calloc(BINS, sizeof *bins);

  srand(me);
  for (int i = 0; i < DRAWS; i++) shmem_atomic_inc(&bins[rand() % BINS], rand() % pes);
  shmem_barrier_all();

  static long mine, total;
  for (int i = 0; i < BINS; i++) mine += bins[i];
  shmem_sum_reduce(SHMEM_TEAM_WORLD, &total, &mine, 1);
  if (me == 0) printf("%d PEs counted %ld numbers\n", pes, total);

  shmem_free(bins);
  shmem_finalize();
  return total != (long)pes * DRAWS;
}
