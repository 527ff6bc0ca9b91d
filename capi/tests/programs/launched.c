/* What a program expects of its launcher. The first argument chooses how its last rank behaves. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int attribute(int key) {
  int *value, found;
  MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
  return found ? *value : -1;
}

int main(int argc, char **argv) {
  int rank, size, last = getpid();
  const char *how = argc > 1 ? argv[1] : "";
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
  printf("rank %d of %d, program %d, universe %d\n", rank, size, attribute(MPI_APPNUM), attribute(MPI_UNIVERSE_SIZE));
  if (rank == size - 1 && strcmp(how, "prompt") == 0) {
    int answer;
    printf("Size? ");
    if (scanf("%d", &answer) == 1) printf("It is %d\n", answer);
  }
  MPI_Bcast(&last, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == size - 1 && strcmp(how, "crash") == 0) raise(SIGKILL);
  if (rank == size - 1 && strcmp(how, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
  MPI_Finalize();
  if (strncmp(how, "late-", 5) != 0) return 0;

  if (rank == size - 1 && strcmp(how, "late-_exit") == 0) _exit(0);
  if (rank == size - 1 && strcmp(how, "late-exec") == 0) execlp("true", "true", (char *)NULL);
  if (rank == size - 1 && strcmp(how, "late-crash") == 0) raise(SIGKILL);
  if (rank == size - 1) return 7;
  /* The results are written once the last rank has gone, and after any launcher would have acted on that. */
  char path[64], state = 'R';
  snprintf(path, sizeof path, "/proc/%d/stat", last);
  for (FILE *stat; state != 'Z' && (stat = fopen(path, "r")); fclose(stat))
    if (fscanf(stat, "%*d %*s %c", &state) != 1) state = 'Z';
  usleep(600000);
  printf("results\n");
  return 0;
}
