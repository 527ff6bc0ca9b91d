/* The ways in which a job can end badly. The argument chooses one, for rank 1. */
#include "common.h"

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  if (strcmp(argv[1], "early") == 0) MPI_Barrier(WORLD);
  begin(MPI_THREAD_SINGLE);
  if (rank == 1) {
    printf("last words\n");
    if (strcmp(argv[1], "abort") == 0) MPI_Abort(WORLD, 42);
    if (strcmp(argv[1], "fatal") == 0) MPI_Send(&rank, 1, MPI_INT, 7, 0, WORLD);
    if (strcmp(argv[1], "exit") == 0) return 0;
  }
  if (strcmp(argv[1], "deadlock") == 0) {
    MPI_Comm rows;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &rows);
    MPI_Comm_set_name(rows, "rows");
    if (rank == 0) MPI_Barrier(rows);
    if (rank == 1) {
      MPI_Issend(&rank, 1, MPI_INT, 0, 9, rows, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
  }
  MPI_Recv(&argc, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
  return end();
}
