/* Spawning, merging, ports and disconnecting. The program spawns copies of itself, which report to their parents. */
#include "common.h"
#include <unistd.h>

enum { LONG = 100000 };

static int sum(int value, MPI_Comm comm) {
  int total;
  MPI_Allreduce(&value, &total, 1, MPI_INT, MPI_SUM, comm);
  return total;
}

/* What both sides do. It returns a number that depends on all of it. */
static int together(MPI_Comm inter, int high) {
  MPI_Comm all;
  int me, ranks, *sent = numbers(LONG, high), *received = numbers(LONG, 0);
  MPI_Intercomm_merge(inter, high, &all);
  MPI_Comm_rank(all, &me);
  MPI_Comm_size(all, &ranks);
  MPI_Sendrecv(sent, LONG, MPI_INT, (me + 1) % ranks, 0, received, LONG, MPI_INT, (me + ranks - 1) % ranks, 0, all, MPI_STATUS_IGNORE);
  int total = sum((me + 1) * received[LONG - 1], all) + sum(rank + 1, inter);
  MPI_Comm_free(&all);
  return total;
}

static int child(int argc, char **argv) {
  MPI_Comm parent, again;
  char report[256], folder[4096], port[MPI_MAX_PORT_NAME];
  int *appnum, found, len;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  MPI_Comm_get_parent(&parent);
  MPI_Comm_get_attr(WORLD, MPI_APPNUM, &appnum, &found);
  CHECK(parent != MPI_COMM_NULL && found && getcwd(folder, sizeof folder));
  MPI_Comm_get_name(parent, port, &len);
  snprintf(report, sizeof report, "%d of %d, program %d, %.20s, last argument '%s', in / %d, total %d", rank, size, *appnum, port,
           argv[argc - 1], !strcmp(folder, "/"), together(parent, 1));
  MPI_Gather(report, sizeof report, MPI_CHAR, NULL, 0, MPI_CHAR, 0, parent);
  MPI_Bcast(port, sizeof port, MPI_CHAR, 0, parent);
  MPI_Comm_disconnect(&parent);
  MPI_Comm_get_parent(&again);
  CHECK(parent == MPI_COMM_NULL && again == MPI_COMM_NULL);
  MPI_Comm_connect(port, MPI_INFO_NULL, size - 1, WORLD, &again);
  together(again, 0);
  MPI_Comm_disconnect(&again);
  return MPI_Finalize();
}

static void raise_children(MPI_Comm children) {
  char reports[3][256], port[MPI_MAX_PORT_NAME];
  int count, root = rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
  MPI_Comm_remote_size(children, &count);
  SAY("%d children, total %d", count, together(children, 0));
  MPI_Gather(NULL, 0, MPI_CHAR, reports, sizeof *reports, MPI_CHAR, root, children);
  for (int at = 0; rank == 0 && at < count; at++) SAY("%s", reports[at]);
  if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
  MPI_Bcast(port, sizeof port, MPI_CHAR, root, children);
  MPI_Comm_disconnect(&children);
  MPI_Comm_accept(rank == 0 ? port : NULL, MPI_INFO_NULL, 0, WORLD, &children);
  SAY("again %d", together(children, 1));
  MPI_Comm_disconnect(&children);
  if (rank == 0) MPI_Close_port(port);
}

/* Once a communicator is disconnected, the buffers of its freed requests are the program's again. */
static void freed_requests(void) {
  MPI_Comm copy;
  MPI_Request requests[2];
  int *sent = numbers(10 * LONG, 1), *received = numbers(10 * LONG, 2);
  MPI_Comm_dup(WORLD, &copy);
  MPI_Isend(sent, 10 * LONG, MPI_INT, next, 0, copy, &requests[0]);
  MPI_Irecv(received, 10 * LONG, MPI_INT, previous, 0, copy, &requests[1]);
  for (int at = 0; at < 2; at++) MPI_Request_free(&requests[at]);
  MPI_Comm_disconnect(&copy);
  memset(sent, 0, 10 * LONG * sizeof *sent);
  SAY_BYTES(received, 10 * LONG * sizeof *received);
}

int main(int argc, char **argv) {
  if (argc > 1) return child(argc, argv);
  begin(MPI_THREAD_SINGLE);
  MPI_Comm children;
  MPI_Info infos[2] = {MPI_INFO_NULL};
  char *itself = realpath(argv[0], NULL), *first[] = {"two words", NULL}, *second[] = {"a", "$HOME;\"=", NULL};
  int codes[3] = {-1, -1, -1};
  MPI_Comm_get_parent(&children);
  CHECK(children == MPI_COMM_NULL);
  MPI_Comm_spawn(rank == 1 ? argv[0] : NULL, first, 2, MPI_INFO_NULL, 1, WORLD, &children, codes);
  CHECK(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS && codes[2] == -1);
  raise_children(children);

  MPI_Info_create(&infos[1]);
  MPI_Info_set(infos[1], "wdir", "/");
  MPI_Comm_spawn_multiple(2, (char *[]){itself, itself}, (char **[]){first, second}, (int[]){1, 2}, infos, 0, WORLD, &children,
                          MPI_ERRCODES_IGNORE);
  raise_children(children);
  freed_requests();
  return end();
}
