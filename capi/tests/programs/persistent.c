/* Persistent collectives, partitioned sends, and duplicates that do not block. */
#include "common.h"

enum { LONG = 60000 };

static void keep_left(void *left, void *right, int *len, MPI_Datatype *type) {
  (void)type;
  memcpy(right, left, *len * sizeof(int));
}

/* Each start takes what the buffers hold then, even where the library needs a copy. */
static void restarts(void) {
  int spread[2 * 3], all[3], first, own, shuffled[3];
  MPI_Datatype spaced;
  MPI_Op op;
  MPI_Request requests[5];
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Op_create(keep_left, 0, &op);
  MPI_Allgather_init(MPI_IN_PLACE, 0, MPI_INT, spread, 1, spaced = committed(spaced), WORLD, MPI_INFO_NULL, &requests[0]);
  MPI_Reduce_scatter_block_init(MPI_IN_PLACE, all, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[1]);
  MPI_Allreduce_init(&own, &first, 1, MPI_INT, op, WORLD, MPI_INFO_NULL, &requests[2]);
  MPI_Alltoall_init(MPI_IN_PLACE, 0, MPI_INT, shuffled, 1, MPI_INT, WORLD, MPI_INFO_NULL, &requests[3]);
  MPI_Barrier_init(WORLD, MPI_INFO_NULL, &requests[4]);
  MPI_Type_free(&spaced), MPI_Op_free(&op);
  for (int step = 0; step < 4; step++) {
    memset(spread, -1, sizeof spread), own = spread[2 * rank] = 10 * step + rank;
    for (int at = 0; at < 3; at++) all[at] = step + at, shuffled[at] = step + 3 * rank + at;
    /* The ranks start them in different orders. */
    for (int at = 0; at < 5; at++) MPI_Start(&requests[(at + rank * step) % 5]);
    OK(MPI_Waitall(5, requests, MPI_STATUSES_IGNORE));
    for (int at = 0; at < 3; at++) CHECK(spread[2 * at] == 10 * step + at && spread[2 * at + 1] == -1 && shuffled[at] == step + 3 * at + rank);
    CHECK(all[0] == 3 * (step + rank) && first == 10 * step);
  }
  for (int at = 0; at < 5; at++) OK(MPI_Request_free(&requests[at]));
}

static void between_groups(void) {
  MPI_Comm side, inter;
  MPI_Request request;
  int own, sum;
  MPI_Comm_split(WORLD, rank > 0, 0, &side), MPI_Intercomm_create(side, 0, WORLD, rank == 0, 0, &inter);
  MPI_Allreduce_init(&own, &sum, 1, MPI_INT, MPI_SUM, inter, MPI_INFO_NULL, &request);
  for (int step = 1; step < 3; step++) {
    own = step + rank, MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sum == (rank ? step : 2 * step + 3));
  }
  MPI_Request_free(&request), MPI_Comm_free(&inter), MPI_Comm_free(&side);
}

/* The two sides cut the message differently, and the receiver's items have holes. */
static void partitions(int len, int sent_parts, int received_parts) {
  int *sent = numbers(len, 0), *got = numbers(2 * len, 0), flag, plain;
  MPI_Datatype part;
  MPI_Request send, receive;
  MPI_Status status;
  MPI_Type_vector(len / received_parts, 1, 2, MPI_INT, &part), MPI_Type_create_resized(part, 0, 2 * len / received_parts * sizeof(int), &part);
  OK(MPI_Precv_init(got, received_parts, 1, committed(part), previous, 7, WORLD, MPI_INFO_NULL, &receive));
  for (int step = 0; step < 3; step++) {
    memset(got, -1, 2 * len * sizeof *got), MPI_Start(&receive);
    MPI_Parrived(receive, 0, &flag), CHECK(!flag), MPI_Barrier(WORLD);
    if (is_amlink()) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), REFUSED(MPI_Request_free(&receive), MPI_ERR_REQUEST);
    if (step == 0) OK(MPI_Psend_init(sent, sent_parts, len / sent_parts, MPI_INT, next, 7, WORLD, MPI_INFO_NULL, &send));
    for (int at = 0; at < len; at++) sent[at] = rank + step + at;
    MPI_Start(&send), MPI_Pready_range(1, sent_parts - 1, send);
    /* An ordinary message with the same tag goes its own way. */
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 7, &plain, 1, MPI_INT, previous, 7, WORLD, MPI_STATUS_IGNORE), CHECK(plain == previous);
    /* The standard would let the last partition wait for the first. */
    for (flag = !is_amlink() || received_parts == 1; !flag;) MPI_Parrived(receive, received_parts - 1, &flag);
    MPI_Parrived(receive, 0, &flag), CHECK(!flag), MPI_Barrier(WORLD);
    OK(step % 2 ? MPI_Pready(0, send) : MPI_Pready_list(1, (int[]){0}, send));
    OK(MPI_Wait(&receive, &status)), OK(MPI_Wait(&send, MPI_STATUS_IGNORE));
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 7 && count_of(&status, MPI_INT) == len);
    for (int at = 0; at < len; at++) CHECK(got[2 * at] == previous + step + at && got[2 * at + 1] == -1);
  }
  MPI_Request_free(&send), MPI_Request_free(&receive), free(sent), free(got);
}

static void duplicates(void) {
  MPI_Comm copies[2];
  MPI_Request requests[2];
  MPI_Info info;
  int sum, word = 0;
  /* Rank 0 starts only after rank 1 has gone past its own start. */
  if (rank == 0) MPI_Recv(&word, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Comm_idup(WORLD, &copies[0], &requests[0]);
  MPI_Comm_idup_with_info(WORLD, hint("mpi_assert_no_any_tag", "true"), &copies[1], &requests[1]);
  if (rank == 1) MPI_Ssend(&word, 1, MPI_INT, 0, 0, WORLD);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  for (int at = 0; at < 2; at++) MPI_Isend(&size, 1 - at, MPI_INT, next, 0, copies[at], &requests[at]);
  for (int at = 1; at >= 0; at--) OK(MPI_Recv(&word, 1 - at, MPI_INT, previous, 0, copies[at], MPI_STATUS_IGNORE));
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copies[1]), CHECK(sum == 3 && word == size);
  MPI_Comm_get_info(copies[1], &info), CHECK(has_hint(info, "mpi_assert_no_any_tag", "true"));
  MPI_Comm_free(&copies[0]), MPI_Comm_free(&copies[1]);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  restarts(), between_groups(), duplicates();
  partitions(12, 4, 3), partitions(12, 3, 1), partitions(LONG, 3, 4), partitions(LONG, 1000, 2);
  return end();
}
