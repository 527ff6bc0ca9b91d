/* What MPICH's library lacks or may do otherwise: orthogonal groups, regions, MPI-1's old names, and cancelled sends. */
#include "common.h"

static int calls;

int MPI_Barrier(MPI_Comm comm) {
  calls++;
  return PMPI_Barrier(comm);
}

static int sum_ranks(MPI_Comm group, void *sum) {
  return MPI_Allreduce(&rank, sum, 1, MPI_INT, MPI_SUM, group);
}

static int fail(MPI_Comm group, void *argument) {
  (void)group, (void)argument;
  return MPI_ERR_IO;
}

static void groups(void) {
  MPIX_Partition rows, columns;
  MPI_Comm grid, row, phased;
  int sum = -1, index, count, all[6];
  MPI_Cart_create(WORLD, 2, (int[]){2, 3}, (int[]){0, 0}, 0, &grid);
  MPIX_Partition_create(grid, (int[]){1, 3}, &rows);
  MPIX_Partition_create(grid, (int[]){2, 1}, &columns);
  MPIX_Partition_run(columns, 2, (int[]){2, 0}, sum_ranks, &sum);
  CHECK(sum == (rank % 3 == 1 ? -1 : 3 + 2 * (rank % 3)));
  MPIX_Partition_run(rows, MPIX_ALL_GROUPS, NULL, sum_ranks, &sum);
  MPIX_Partition_get(rows, &row, &index, &count);
  CHECK(index == rank / 3 && count == 2 && sum == 3 + 9 * index);
  MPI_Bcast(&sum, 1, MPI_INT, 0, row);
  REFUSED(MPIX_Partition_run(rows, 1, (int[]){2}, sum_ranks, &sum), MPI_ERR_GROUP);
  REFUSED(MPIX_Partition_run(rows, MPIX_ALL_GROUPS, NULL, fail, NULL), MPI_ERR_IO);
  MPIX_Comm_two_phase(grid, &phased);
  MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, phased);
  for (int other = 0; other < 6; other++) CHECK(all[other] == other);
  MPIX_Partition_free(&rows);
  CHECK(rows == MPIX_PARTITION_NULL);
}

static void regions(void) {
  CHECK(MPIX_Region_begin("solve") == MPI_SUCCESS && MPIX_Region_begin("halo") == MPI_SUCCESS);
  CHECK(MPIX_Region_end("solve") == MPI_SUCCESS && MPIX_Region_end("halo") == MPI_SUCCESS);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  REFUSED(MPIX_Region_end("solve"), MPI_ERR_ARG);
  REFUSED(MPIX_Region_begin(NULL), MPI_ERR_ARG);
}

static void old_names(void) {
  MPI_Datatype type;
  MPI_Errhandler handler;
  MPI_Aint lb, ub, extent, address;
  int version, subversion;
  MPI_Type_struct(2, (int[]){1, 1}, (MPI_Aint[]){8, 16}, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &type);
  MPI_Type_hvector(2, 1, 32, type, &type);
  MPI_Type_hindexed(1, (int[]){1}, (MPI_Aint[]){8}, type, &type);
  MPI_Type_lb(type, &lb), MPI_Type_ub(type, &ub), MPI_Type_extent(type, &extent), MPI_Address(&lb, &address);
  MPI_Errhandler_get(WORLD, &handler);
  MPI_Get_version(&version, &subversion);
  CHECK(lb == 16 && ub == 64 && extent == 48 && address == (MPI_Aint)&lb && handler == MPI_ERRORS_RETURN);
  CHECK(version == 5 && subversion == 0 && MPI_Comm_fromint(MPI_Comm_toint(WORLD)) == WORLD);
}

static void wrong_handles(void) {
  MPI_Comm comm, stale;
  char text[MPI_MAX_ERROR_STRING];
  int len;
  MPI_Comm_dup(WORLD, &comm);
  stale = comm;
  MPI_Comm_free(&comm);
  REFUSED(MPI_Comm_remote_size(WORLD, &len), MPI_ERR_COMM);
  REFUSED(MPI_Comm_size(stale, &len), MPI_ERR_COMM);
  REFUSED(MPI_Comm_size((MPI_Comm)&len, &len), MPI_ERR_COMM);
  REFUSED(MPI_Comm_size((MPI_Comm)MPI_INT, &len), MPI_ERR_COMM);
  MPI_Error_string(MPI_Send(&len, 1, MPI_INT, 77, 0, WORLD), text, &len);
  CHECK(strstr(text, "MPI_Send: there is no rank 77"));
}

static void cancelled_send(void) {
  MPI_Request request;
  MPI_Status status;
  int flag;
  MPI_Issend(&rank, 1, MPI_INT, next, 0, WORLD, &request);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &flag);
  CHECK(flag && MPI_Barrier(WORLD) == MPI_SUCCESS && calls == 1);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, &status);
  CHECK(!flag);
}

int main(void) {
  begin(MPI_THREAD_SERIALIZED);
  MPI_Errhandler_set(WORLD, MPI_ERRORS_RETURN);
  groups(), regions(), old_names(), wrong_handles(), cancelled_send();
  return end();
}
