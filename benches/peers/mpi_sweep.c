/* Everyday MPI patterns, on a duplicate of the world and any even number of ranks. It prints one JSON object, with the
 * nanoseconds that each row takes.
 *
 *   mpi_sweep single|multiple [PATTERN]     the thread level, and a regular expression that picks rows by name
 *
 * Point-to-point and window rows pair each even rank with the next. A row's name ends in its bytes. */
#include <mpi.h>
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 64, MOST_BYTES = 1 << 20, WINDOW = 64, PARTITIONS = 8 };
static const double ROW_SECONDS = 0.015, SILENCE_SECONDS = 0.003;

static int me, ranks, peer, is_first, bytes;
static char *a, *b;
static MPI_Comm comm, grid;
static MPI_Datatype type;
static MPI_Win win;
static MPI_Request kept[2];
static regex_t wanted;

/* The seconds that the slowest rank takes for `count` steps. */
static double time_steps(void (*step)(void), long count) {
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  for (long i = 0; i < count; i++) step();
  MPI_Barrier(MPI_COMM_WORLD);
  double seconds = MPI_Wtime() - start;
  MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return seconds;
}

/* Doubles the count until a run lasts long enough, which also warms up. `less` is time that a step spends on purpose. */
static void row_less(const char *name, void (*step)(void), double less) {
  static const char *comma = "";
  char label[80];
  snprintf(label, sizeof label, "%s %d", name, bytes);
  if (regexec(&wanted, label, 0, NULL, 0) != 0) return;
  long count = 4;
  time_steps(step, 2);
  while (time_steps(step, count) < ROW_SECONDS / 4) count *= 2;
  double seconds = time_steps(step, count *= 4);
  if (me == 0) printf("%s\"%s\": %.1f", comma, label, (seconds / count - less) * 1e9);
  comma = ", ";
}

static void row(const char *name, void (*step)(void)) { row_less(name, step, 0); }

#define SIZES(...) for (int sizes[] = {__VA_ARGS__, -1}, *size = sizes; (bytes = *size) >= 0; size++)

/* Point to point */

static void trip(char *buffer, int count, MPI_Datatype of, int tag) {
  if (!is_first) MPI_Recv(buffer, count, of, peer, tag, comm, MPI_STATUS_IGNORE);
  MPI_Send(buffer, count, of, peer, tag, comm);
  if (is_first) MPI_Recv(buffer, count, of, peer, tag, comm, MPI_STATUS_IGNORE);
}

static void pingpong(void) { trip(a, bytes, MPI_BYTE, 0); }
static void typed_pingpong(void) { trip(a, 1, type, 0); }

static void after_silence(void) {
  for (double end = MPI_Wtime() + SILENCE_SECONDS; is_first && MPI_Wtime() < end;) {}
  pingpong();
}

static void synchronous(void) {
  if (!is_first) MPI_Recv(a, bytes, MPI_BYTE, peer, 0, comm, MPI_STATUS_IGNORE);
  MPI_Ssend(a, bytes, MPI_BYTE, peer, 0, comm);
  if (is_first) MPI_Recv(a, bytes, MPI_BYTE, peer, 0, comm, MPI_STATUS_IGNORE);
}

static void probed(void) {
  MPI_Status status;
  int count;
  if (is_first) MPI_Send(a, bytes, MPI_BYTE, peer, 4, comm);
  MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
  MPI_Get_count(&status, MPI_BYTE, &count);
  MPI_Recv(b, count, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, comm, MPI_STATUS_IGNORE);
  if (!is_first) MPI_Send(a, bytes, MPI_BYTE, peer, 4, comm);
}

static void shift(void) {
  MPI_Sendrecv(a, bytes, MPI_BYTE, (me + 1) % ranks, 0, b, bytes, MPI_BYTE, (me + ranks - 1) % ranks, 0, comm, MPI_STATUS_IGNORE);
}

static void immediate_shift(void) {
  MPI_Isendrecv(a, bytes, MPI_BYTE, (me + 1) % ranks, 0, b, bytes, MPI_BYTE, (me + ranks - 1) % ranks, 0, comm, kept);
  MPI_Wait(kept, MPI_STATUS_IGNORE);
}

/* Starts an exchange with the peer for each of `faces` tags. */
static void start_halo(MPI_Request *requests, int faces) {
  for (int i = 0; i < faces; i++) MPI_Irecv(b + i * bytes, bytes, MPI_BYTE, peer, i, comm, requests + i);
  for (int i = 0; i < faces; i++) MPI_Isend(a + i * bytes, bytes, MPI_BYTE, peer, i ^ (faces > 1), comm, requests + faces + i);
}

static void halo(void) {
  MPI_Request requests[2];
  start_halo(requests, 1);
  MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void halo_by_waitany(void) {
  MPI_Request requests[12];
  start_halo(requests, 6);
  for (int i = 0, which; i < 12; i++) MPI_Waitany(12, requests, &which, MPI_STATUS_IGNORE);
}

static void halo_by_testall(void) {
  MPI_Request requests[12];
  MPI_Status statuses[12];
  start_halo(requests, 6);
  for (int done = 0; !done;) MPI_Testall(12, requests, &done, statuses);
}

static void persistent(void) {
  MPI_Startall(2, kept);
  MPI_Waitall(2, kept, MPI_STATUSES_IGNORE);
}

static void partitioned(void) {
  MPI_Startall(2, kept);
  for (int i = 0; i < PARTITIONS; i++) MPI_Pready(i, kept[1]);
  MPI_Waitall(2, kept, MPI_STATUSES_IGNORE);
}

static void window_of_isends(void) {
  MPI_Request requests[WINDOW];
  for (int i = 0; i < WINDOW; i++) {
    if (is_first) MPI_Isend(a + i * bytes, bytes, MPI_BYTE, peer, 1, comm, requests + i);
    else MPI_Irecv(b + i * bytes, bytes, MPI_BYTE, peer, 1, comm, requests + i);
  }
  MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
  if (is_first) MPI_Recv(a, 0, MPI_BYTE, peer, 2, comm, MPI_STATUS_IGNORE);
  else MPI_Send(a, 0, MPI_BYTE, peer, 2, comm);
}

static void iprobe(void) {
  int flag;
  MPI_Iprobe(MPI_ANY_SOURCE, 77, comm, &flag, MPI_STATUS_IGNORE);
}

static void typed_row(const char *name) {
  MPI_Type_commit(&type);
  row(name, typed_pingpong);
  MPI_Type_free(&type);
}

static void point_to_point(void) {
  SIZES(8, 64, 512, 2048, 8192, 65536, MOST_BYTES) row("pingpong", pingpong);
  SIZES(8) row_less("pingpong after 3 ms of silence", after_silence, SILENCE_SECONDS);
  SIZES(8, 1024) row("ssend", synchronous), row("probe", probed), row("sendrecv", shift), row("isendrecv", immediate_shift);
  SIZES(8, 1024, 65536) row("halo", halo), row("64 isends", window_of_isends);
  SIZES(256) row("six faces by waitany", halo_by_waitany), row("six faces by testall", halo_by_testall);
  SIZES(8) {
    MPI_Recv_init(b, bytes, MPI_BYTE, peer, 3, comm, kept);
    MPI_Send_init(a, bytes, MPI_BYTE, peer, 3, comm, kept + 1);
    row("persistent", persistent);
    MPI_Request_free(kept), MPI_Request_free(kept + 1);
  }
  SIZES(8, 1024, 65536) {
    MPI_Precv_init(b, PARTITIONS, bytes, MPI_BYTE, peer, 3, comm, MPI_INFO_NULL, kept);
    MPI_Psend_init(a, PARTITIONS, bytes, MPI_BYTE, peer, 3, comm, MPI_INFO_NULL, kept + 1);
    row("8 partitions", partitioned);
    MPI_Request_free(kept), MPI_Request_free(kept + 1);
  }
  SIZES(0) row("iprobe", iprobe);
}

static void datatypes(void) {
  SIZES(1024, 262144) {
    MPI_Type_vector(bytes / 8, 1, 4, MPI_DOUBLE, &type);
    typed_row("strided pingpong");
  }
  SIZES(16384) {
    int sizes[] = {34, 34, 34}, face[] = {32, 32, 2}, corner[] = {1, 1, 1}, starts[4096];
    MPI_Type_create_subarray(3, sizes, face, corner, MPI_ORDER_C, MPI_DOUBLE, &type);
    typed_row("subarray pingpong");
    for (int i = 0; i < 4096; i++) starts[i] = 5 * i + i * i % 3;
    MPI_Type_create_indexed_block(4096, 1, starts, MPI_FLOAT, &type);
    typed_row("indexed pingpong");
    MPI_Datatype fields[] = {MPI_INT, MPI_DOUBLE}, particle;
    MPI_Type_create_struct(2, (int[]){2, 3}, (MPI_Aint[]){0, 16}, fields, &particle);
    MPI_Type_contiguous(512, particle, &type);
    MPI_Type_free(&particle);
    typed_row("struct pingpong");
  }
}

/* Collectives */

static int counts[MOST_RANKS], starts[MOST_RANKS];

static int next_root(void) {
  static int root;
  return root = (root + 1) % ranks;
}

static void wait_for(MPI_Request *request) { MPI_Wait(request, MPI_STATUS_IGNORE); }
static void barrier(void) { MPI_Barrier(comm); }
static void allreduce(void) { MPI_Allreduce(a, b, bytes / 8, MPI_DOUBLE, MPI_SUM, comm); }
static void reduce(void) { MPI_Reduce(a, b, bytes / 8, MPI_DOUBLE, MPI_SUM, 0, comm); }
static void scan(void) { MPI_Scan(a, b, bytes / 4, MPI_INT, MPI_MAX, comm); }
static void reduce_scatter(void) { MPI_Reduce_scatter_block(a, b, bytes / 4, MPI_FLOAT, MPI_SUM, comm); }
static void bcast(void) { MPI_Bcast(a, bytes, MPI_BYTE, next_root(), comm); }
static void bcast_from_0(void) { MPI_Bcast(a, bytes, MPI_BYTE, 0, comm); }
static void gather(void) { MPI_Gather(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, 0, comm); }
static void scatter(void) { MPI_Scatter(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, 0, comm); }
static void allgather(void) { MPI_Allgather(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, comm); }
static void allgatherv(void) { MPI_Allgatherv(a, bytes, MPI_BYTE, b, counts, starts, MPI_BYTE, comm); }
static void alltoall(void) { MPI_Alltoall(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, comm); }
static void alltoallv(void) { MPI_Alltoallv(a, counts, starts, MPI_BYTE, b, counts, starts, MPI_BYTE, comm); }
static void ibarrier(void) { MPI_Ibarrier(comm, kept), wait_for(kept); }
static void iallreduce(void) { MPI_Iallreduce(a, b, bytes / 8, MPI_DOUBLE, MPI_SUM, comm, kept), wait_for(kept); }
static void ialltoall(void) { MPI_Ialltoall(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, comm, kept), wait_for(kept); }

static void neighbor_allgather(void) { MPI_Neighbor_allgather(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, grid); }
static void neighbor_alltoall(void) { MPI_Neighbor_alltoall(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, grid); }
static void ineighbor_alltoall(void) { MPI_Ineighbor_alltoall(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, grid, kept), wait_for(kept); }

static void restart(void) { MPI_Start(kept), wait_for(kept); }
static void persistent_row(const char *name) { row(name, restart), MPI_Request_free(kept); }

static void immediate_duplicate(void) {
  MPI_Comm made;
  MPI_Comm_idup(comm, &made, kept), wait_for(kept), MPI_Comm_free(&made);
}

static void duplicate(void) {
  MPI_Comm made;
  MPI_Comm_dup(comm, &made), MPI_Comm_free(&made);
}

static void split(void) {
  MPI_Comm made;
  MPI_Comm_split(comm, me % 2, 0, &made), MPI_Comm_free(&made);
}

static void collectives(void) {
  SIZES(0) row("barrier", barrier), row("ibarrier", ibarrier), row("dup", duplicate), row("idup", immediate_duplicate), row("split", split);
  SIZES(0) MPI_Barrier_init(comm, MPI_INFO_NULL, kept), persistent_row("barrier_init");
  SIZES(8, 1024, 65536) {
    for (int i = 0; i < ranks; i++) counts[i] = bytes, starts[i] = i * bytes;
    row("allreduce", allreduce), row("reduce", reduce), row("scan", scan), row("reduce_scatter", reduce_scatter);
    row("bcast", bcast), row("bcast from one root", bcast_from_0), row("gather", gather), row("scatter", scatter);
    row("allgather", allgather), row("allgatherv", allgatherv), row("alltoall", alltoall), row("alltoallv", alltoallv);
    row("iallreduce", iallreduce), row("ialltoall", ialltoall);
    MPI_Allreduce_init(a, b, bytes / 8, MPI_DOUBLE, MPI_SUM, comm, MPI_INFO_NULL, kept), persistent_row("allreduce_init");
    MPI_Alltoall_init(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, comm, MPI_INFO_NULL, kept), persistent_row("alltoall_init");
    MPI_Bcast_init(a, bytes, MPI_BYTE, 0, comm, MPI_INFO_NULL, kept), persistent_row("bcast_init");
  }
  MPI_Cart_create(comm, 2, (int[]){ranks / 2, 2}, (int[]){ranks > 2, 1}, 0, &grid);
  SIZES(8, 1024, 65536) {
    row("neighbor_allgather", neighbor_allgather), row("neighbor_alltoall", neighbor_alltoall);
    row("ineighbor_alltoall", ineighbor_alltoall);
    MPI_Neighbor_alltoall_init(a, bytes, MPI_BYTE, b, bytes, MPI_BYTE, grid, MPI_INFO_NULL, kept), persistent_row("neighbor_alltoall_init");
  }
  MPI_Comm_free(&grid);
}

/* Windows. The second rank of each pair makes no access, and waits in a barrier. */

static void flush(void) { MPI_Win_flush(peer, win); }

static void put(void) {
  if (is_first) MPI_Put(a, bytes, MPI_BYTE, peer, 0, bytes, MPI_BYTE, win), flush();
}

static void get(void) {
  if (is_first) MPI_Get(a, bytes, MPI_BYTE, peer, 0, bytes, MPI_BYTE, win), flush();
}

static void accumulate(void) {
  if (is_first) MPI_Accumulate(b, bytes / 8, MPI_DOUBLE, peer, 0, bytes / 8, MPI_DOUBLE, MPI_SUM, win), flush();
}

static void strided_put(void) {
  if (is_first) MPI_Put(a, bytes / 8, MPI_DOUBLE, peer, 0, 1, type, win), flush();
}

static void fetch_and_op(void) {
  if (is_first) MPI_Fetch_and_op(a, b + 8, MPI_LONG, peer, 0, MPI_SUM, win), flush();
}

static void compare_and_swap(void) {
  if (is_first) MPI_Compare_and_swap(a, a + 8, b + 8, MPI_LONG, peer, 0, win), flush();
}

static void locked_put(void) {
  if (!is_first) return;
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, win);
  MPI_Put(a, bytes, MPI_BYTE, peer, 0, bytes, MPI_BYTE, win);
  MPI_Win_unlock(peer, win);
}

static void fenced_put(void) {
  MPI_Put(a, bytes, MPI_BYTE, peer, 0, bytes, MPI_BYTE, win);
  MPI_Win_fence(0, win);
}

static void windows(void) {
  void *base;
  MPI_Win_allocate(MOST_BYTES, 8, MPI_INFO_NULL, comm, &base, &win);
  memset(base, 0, MOST_BYTES);
  MPI_Win_lock_all(0, win);
  SIZES(8, 1024, MOST_BYTES) row("window put", put), row("window get", get), row("window accumulate", accumulate);
  SIZES(8) row("window fetch_and_op", fetch_and_op), row("window compare_and_swap", compare_and_swap);
  SIZES(8192) {
    MPI_Type_vector(bytes / 16, 2, 4, MPI_DOUBLE, &type), MPI_Type_commit(&type);
    row("window strided put", strided_put);
    MPI_Type_free(&type);
  }
  MPI_Win_unlock_all(win);
  SIZES(8) row("window locked put", locked_put);
  MPI_Win_fence(0, win);
  SIZES(8) row("window fenced put", fenced_put);
  MPI_Win_free(&win);
}

/* Threads */

static void *other_trip(void *unused) {
  char word[8] = {0};
  trip(word, sizeof word, MPI_BYTE, 5);
  return unused;
}

static void *other_trips(void *unused) {
  for (int i = 0; i < 200; i++) other_trip(unused);
  return unused;
}

static void trips_on_two_threads(void) {
  pthread_t other;
  pthread_create(&other, NULL, other_trips, NULL);
  for (int i = 0; i < 200; i++) pingpong();
  pthread_join(other, NULL);
}

static void threads(void) {
  SIZES(8, 8192) row("pingpong", pingpong), row("halo", halo), row("allreduce", allreduce);
  SIZES(8) row("64 isends", window_of_isends), row("200 round trips on each of two threads", trips_on_two_threads);
  pthread_t other;
  if (!is_first) pthread_create(&other, NULL, other_trip, NULL);
  SIZES(8) row("pingpong beside a waiting thread", pingpong);
  if (is_first) other_trip(NULL);
  else pthread_join(other, NULL);
}

int main(int argc, char **argv) {
  int is_threaded = argc > 1 && strcmp(argv[1], "multiple") == 0, level;
  MPI_Init_thread(&argc, &argv, is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &ranks);
  int is_known = is_threaded || (argc > 1 && strcmp(argv[1], "single") == 0);
  if (!is_known || ranks % 2 || ranks > MOST_RANKS || regcomp(&wanted, argc > 2 ? argv[2] : "", REG_EXTENDED | REG_NOSUB)) {
    fprintf(stderr, "usage: mpi_sweep single|multiple [PATTERN], on an even number of ranks up to %d\n", MOST_RANKS);
    MPI_Abort(comm, 2);
  }
  peer = me ^ 1, is_first = me < peer;
  size_t room = MOST_RANKS * 65536;
  a = memset(malloc(room), 0, room), b = memset(malloc(room), 0, room);
  /* A compiler may turn the line above into calloc, whose pages would all be the kernel's one page of zeros. */
  for (size_t at = 0; at < room; at += 4096) ((volatile char *)a)[at] = ((volatile char *)b)[at] = 0;
  if (me == 0) printf("{");
  if (is_threaded) threads();
  else point_to_point(), datatypes(), collectives(), windows();
  if (me == 0) printf("}\n");
  return MPI_Finalize();
}
