/* Neighbourhood collectives on each kind of topology, and exchanges that do not block. */
#include "common.h"

#define MOST 8

/* Runs a collective in the form that `form` says, and then checks that each block came from the right block of the right rank. */
#define EVERY_FORM(blocking, immediate, is_gather, narrow, wide) \
  for (int form = 0; form < 6; form++) { \
    MPI_Request request = MPI_REQUEST_NULL; \
    memset(got, -1, MOST * len * sizeof *got); \
    if (form == 0) OK(blocking(narrow, comm)); \
    if (form == 1) OK(blocking##_c(wide, comm)); \
    if (form == 2) OK(immediate(narrow, comm, &request)); \
    if (form == 3) OK(immediate##_c(wide, comm, &request)); \
    if (form == 4) OK(blocking##_init(narrow, comm, MPI_INFO_NULL, &request)); \
    if (form == 5) OK(blocking##_init_c(wide, comm, MPI_INFO_NULL, &request)); \
    if (form >= 4) MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE), memset(got, -1, len * sizeof *got), MPI_Start(&request); \
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE)); \
    if (form >= 4) OK(MPI_Request_free(&request)); \
    for (int block = 0; block < MOST; block++) \
      for (int at = 0; at < len; at++) { \
        int is_sent = block < degree && sources[block] != MPI_PROC_NULL; \
        CHECK(got[block * len + at] == (is_sent ? (sources[block] * MOST + (is_gather ? 0 : theirs[block])) * len + at : -1)); \
      } \
  }
#define LIST(...) __VA_ARGS__

/* Block `b` must come from block `theirs[b]` of rank `sources[b]`. */
static void exchanges(MPI_Comm comm, int degree, const int *sources, const int *theirs) {
  for (int len = 1; len <= 20000; len *= 20000) {
    int *own = numbers(MOST * len, 0), *got = numbers(MOST * len, 0), counts[MOST], starts[MOST];
    MPI_Count wide[MOST];
    MPI_Aint far[MOST], bytes[MOST];
    MPI_Datatype types[MOST];
    for (int at = 0; at < MOST * len; at++) own[at] = rank * MOST * len + at;
    for (int at = 0; at < MOST; at++)
      wide[at] = counts[at] = len, far[at] = starts[at] = at * len, bytes[at] = far[at] * sizeof(int), types[at] = MPI_INT;
    EVERY_FORM(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, 1, LIST(own, len, MPI_INT, got, len, MPI_INT),
               LIST(own, len, MPI_INT, got, len, MPI_INT));
    EVERY_FORM(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, 1, LIST(own, len, MPI_INT, got, counts, starts, MPI_INT),
               LIST(own, len, MPI_INT, got, wide, far, MPI_INT));
    EVERY_FORM(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, 0, LIST(own, len, MPI_INT, got, len, MPI_INT),
               LIST(own, len, MPI_INT, got, len, MPI_INT));
    EVERY_FORM(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, 0, LIST(own, counts, starts, MPI_INT, got, counts, starts, MPI_INT),
               LIST(own, wide, far, MPI_INT, got, wide, far, MPI_INT));
    EVERY_FORM(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, 0, LIST(own, counts, bytes, types, got, counts, bytes, types),
               LIST(own, wide, bytes, types, got, wide, bytes, types));
    free(own), free(got);
  }
  MPI_Comm_free(&comm);
}

/* On an axis of one or two ranks that wraps, both neighbours are the same rank. */
static void grid(const int *periods) {
  MPI_Comm comm;
  int sources[6];
  MPI_Cart_create(WORLD, 3, (int[]){2, 1, 2}, periods, 0, &comm);
  for (int axis = 0; axis < 3; axis++) MPI_Cart_shift(comm, axis, 1, &sources[2 * axis], &sources[2 * axis + 1]);
  exchanges(comm, 6, sources, (int[]){1, 0, 3, 2, 5, 4});
}

static void graphs(void) {
  MPI_Comm comm;
  int in, out, weighted, source, destination, weights[2];
  MPI_Graph_create(WORLD, 4, (int[]){2, 4, 6, 8}, (int[]){3, 1, 0, 2, 1, 3, 2, 0}, 0, &comm);
  exchanges(comm, 2, (int[]){previous, next}, (int[]){1, 0});
  MPI_Dist_graph_create_adjacent(WORLD, 2, (int[]){previous, previous}, MPI_UNWEIGHTED, 2, (int[]){next, next}, MPI_UNWEIGHTED,
                                 MPI_INFO_NULL, 0, &comm);
  exchanges(comm, 2, (int[]){previous, previous}, (int[]){0, 1});
  /* One rank knows the whole ring. */
  OK(MPI_Dist_graph_create(WORLD, rank == 2 ? 4 : 0, (int[]){0, 1, 2, 3}, (int[]){1, 1, 1, 1}, (int[]){1, 2, 3, 0},
                           rank == 2 ? (int[]){10, 11, 12, 13} : MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &comm));
  MPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
  CHECK(in == 1 && out == 1 && weighted);
  MPI_Dist_graph_neighbors(comm, 1, &source, &weights[0], 1, &destination, &weights[1]);
  CHECK(source == previous && destination == next && weights[0] == 10 + previous && weights[1] == 10 + rank);
  exchanges(comm, 1, &previous, (int[]){0});
}

static void holes_and_mistakes(void) {
  MPI_Comm ring;
  MPI_Datatype spaced;
  MPI_Request requests[3];
  int own[4] = {rank, 10 + rank, 20 + rank, 30 + rank}, got[8] = {0}, later[2], message, flag;
  MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  /* Two are under way at once, and no receive of the program's can take their messages. */
  MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, ring, &requests[2]);
  MPI_Ineighbor_alltoall(own, 2, MPI_INT, got, 2, spaced = committed(spaced), ring, &requests[0]);
  MPI_Type_free(&spaced);
  MPI_Ineighbor_allgather(&rank, 1, MPI_INT, later, 1, MPI_INT, ring, &requests[1]);
  REFUSED(MPI_Neighbor_allgather(own, 1, MPI_INT, got, 1, MPI_INT, WORLD), MPI_ERR_TOPOLOGY);
  OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
  CHECK(!memcmp(got, (int[]){20 + previous, 0, 30 + previous, 0, next, 0, 10 + next, 0}, sizeof got));
  CHECK(later[0] == previous && later[1] == next);
  MPI_Test(&requests[2], &flag, MPI_STATUS_IGNORE), CHECK(!flag);
  MPI_Cancel(&requests[2]), MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
  REFUSED(MPI_Neighbor_alltoall(own, -1, MPI_INT, got, 1, MPI_INT, ring), MPI_ERR_COUNT);
  /* The standard leaves these open. Only one rank has the wrong edge, and all are told. */
  if (is_amlink()) REFUSED(MPI_Neighbor_alltoall(own, 2, MPI_INT, got, 1, MPI_INT, ring), MPI_ERR_TRUNCATE);
  MPI_Comm_free(&ring);
  if (is_amlink())
    REFUSED(MPI_Dist_graph_create(WORLD, rank == 1, &rank, (int[]){1}, &size, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring), MPI_ERR_RANK);
}

static void shifts(int len) {
  for (int form = 0; form < 4; form++) {
    int *own = numbers(len, 0), *got = form < 2 ? numbers(len, 1) : own;
    MPI_Request request;
    MPI_Status status;
    for (int at = 0; at < len; at++) own[at] = rank + at;
    if (form == 0) MPI_Isendrecv(own, len, MPI_INT, next, 3, got, len, MPI_INT, previous, MPI_ANY_TAG, WORLD, &request);
    if (form == 1) MPI_Isendrecv_c(own, len, MPI_INT, next, 3, got, len, MPI_INT, previous, 3, WORLD, &request);
    if (form == 2) MPI_Isendrecv_replace(own, len, MPI_INT, next, 3, MPI_ANY_SOURCE, 3, WORLD, &request);
    if (form == 3) MPI_Isendrecv_replace_c(own, len, MPI_INT, next, 3, previous, 3, WORLD, &request);
    OK(MPI_Wait(&request, &status));
    /* MPICH 5.0 does not report the receive here. */
    if (is_amlink()) CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 3 && count_of(&status, MPI_INT) == len);
    for (int at = 0; at < len; at++) CHECK(got[at] == previous + at);
    if (got != own) free(got);
    free(own);
  }
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  grid((int[]){0, 0, 0}), grid((int[]){1, 1, 1}), grid((int[]){0, 1, 1});
  graphs();
  holes_and_mistakes();
  shifts(1), shifts(300000);
  return end();
}
