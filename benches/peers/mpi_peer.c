/* The workloads of `amlink bench`, written against plain MPI so that any MPI library can be measured
 * on the same work. Rank 0 prints one JSON object.
 *
 *   mpi_peer pingpong  BYTES ITERS      half round trip
 *   mpi_peer stream    BYTES ITERS      windows of 64 sends, one acknowledgement a window
 *   mpi_peer fanin     BYTES COUNT      every other rank sends COUNT messages to rank 0
 *   mpi_peer busy      SLICE_US ITERS   round trips to a rank that polls once a compute slice
 *   mpi_peer overlap   BYTES ITERS      time in a send whose receiver posts, then computes 5 ms
 *   mpi_peer silence   MICROS ITERS     the median round trip to a rank that has waited this long
 *   mpi_peer update    0     COUNT      every rank adds 1 to COUNT random words of a spread table
 *   mpi_peer gather    0     COUNT      every rank reads COUNT random words of it
 *   mpi_peer barrier   0     ITERS
 *   mpi_peer allreduce BYTES ITERS      sum of doubles
 *   mpi_peer bcast     BYTES ITERS      the root rotates
 *   mpi_peer alltoall  BYTES ITERS      BYTES to each rank
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
enum { WINDOW = 64, TABLE_WORDS = 65536, GATHER_BATCH = 1024, TAG_DATA = 0, TAG_STOP = 1 };

static int rank, ranks;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

static void compute(int us) {
  for (double end = now() + us * 1e-6; now() < end;) {}
}

static void *buffer(size_t bytes) {
  size_t rounded = (bytes / 4096 + 1) * 4096;
  return memset(aligned_alloc(4096, rounded), 0, rounded);
}

static void report(const char *bench, const char *metric, double value) {
  if (rank == 0) printf("{\"bench\":\"%s\",\"ranks\":%d,\"%s\":%.6g}\n", bench, ranks, metric, value);
}

static void require(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "mpi_peer: %s\n", what);
  MPI_Abort(WORLD, 1);
}

static void pingpong(int bytes, long iters) {
  char *data = buffer(bytes);
  double start = 0;
  for (long i = -iters / 10; i < iters && rank < 2; i++) {
    if (i == 0) start = now();
    if (rank == 0) MPI_Send(data, bytes, MPI_BYTE, 1, TAG_DATA, WORLD);
    MPI_Recv(data, bytes, MPI_BYTE, 1 - rank, TAG_DATA, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(data, bytes, MPI_BYTE, 0, TAG_DATA, WORLD);
  }
  report("pingpong", "mean_ns", (now() - start) / iters / 2 * 1e9);
}

static void stream(int bytes, long iters) {
  char *data = buffer((size_t)bytes * WINDOW);
  MPI_Request requests[WINDOW];
  MPI_Status statuses[WINDOW];
  double start = 0;
  for (long i = -iters / 10; i < iters && rank < 2; i++) {
    if (i == 0) start = now();
    for (int w = 0; w < WINDOW; w++) {
      char *slot = data + (size_t)w * bytes;
      if (rank == 0) MPI_Isend(slot, bytes, MPI_BYTE, 1, TAG_DATA, WORLD, &requests[w]);
      else MPI_Irecv(slot, bytes, MPI_BYTE, 0, TAG_DATA, WORLD, &requests[w]);
    }
    MPI_Waitall(WINDOW, requests, statuses);
    if (rank == 0) MPI_Recv(data, 0, MPI_BYTE, 1, TAG_STOP, WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(data, 0, MPI_BYTE, 0, TAG_STOP, WORLD);
  }
  report("stream", "bytes_per_s", (double)bytes * WINDOW * iters / (now() - start));
}

static void fanin(int bytes, long count) {
  require(bytes >= 8, "fanin needs at least 8 bytes");
  uint64_t *data = buffer(bytes), sum = 0;
  double start = now();
  if (rank == 0) {
    for (long i = 0; i < count * (ranks - 1); i++) {
      MPI_Recv(data, bytes, MPI_BYTE, MPI_ANY_SOURCE, TAG_DATA, WORLD, MPI_STATUS_IGNORE);
      sum += data[0];
    }
    require(sum == (uint64_t)count * (count - 1) / 2 * (ranks - 1), "wrong sum");
  } else {
    for (long i = 0; i < count; i++) {
      data[0] = i;
      MPI_Send(data, bytes, MPI_BYTE, 0, TAG_DATA, WORLD);
    }
  }
  report("fanin", "msgs_per_s", count * (ranks - 1) / (now() - start));
}

static void busy(int slice_us, long iters) {
  uint64_t word = 0;
  double waited = 0;
  if (rank == 0) {
    for (long i = 0; i < iters; i++) {
      compute(100);
      double start = now();
      MPI_Send(&word, 8, MPI_BYTE, 1, TAG_DATA, WORLD);
      MPI_Recv(&word, 8, MPI_BYTE, 1, TAG_DATA, WORLD, MPI_STATUS_IGNORE);
      waited += now() - start;
    }
    MPI_Send(&word, 8, MPI_BYTE, 1, TAG_STOP, WORLD);
  }
  while (rank == 1) {
    compute(slice_us);
    int arrived;
    MPI_Status status;
    /* Some libraries take a message in on one probe and report it only on the next. */
    MPI_Iprobe(0, MPI_ANY_TAG, WORLD, &arrived, &status);
    if (!arrived) MPI_Iprobe(0, MPI_ANY_TAG, WORLD, &arrived, &status);
    if (!arrived) continue;
    MPI_Recv(&word, 8, MPI_BYTE, 0, status.MPI_TAG, WORLD, MPI_STATUS_IGNORE);
    if (status.MPI_TAG == TAG_STOP) break;
    MPI_Send(&word, 8, MPI_BYTE, 0, TAG_DATA, WORLD);
  }
  report("busy", "mean_ns", waited / iters * 1e9);
}

static void overlap(int bytes, long iters) {
  char *data = buffer(bytes);
  double waited = 0;
  for (long i = 0; i < iters; i++) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) MPI_Irecv(data, bytes, MPI_BYTE, 0, TAG_DATA, WORLD, &request);
    MPI_Barrier(WORLD);
    compute(rank == 1 ? 5000 : 100);
    double start = now();
    if (rank == 0) MPI_Ssend(data, bytes, MPI_BYTE, 1, TAG_DATA, WORLD);
    waited += now() - start;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  report("overlap", "mean_ns", waited / iters * 1e9);
}

static int ascending(const void *one, const void *other) {
  return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static void silence(int us, long iters) {
  uint64_t word = 0;
  double *trips = buffer(iters * sizeof *trips);
  for (long i = 0; i < iters && rank < 2; i++) {
    if (rank == 0) compute(us);
    double start = now();
    if (rank == 0) MPI_Send(&word, 8, MPI_BYTE, 1, TAG_DATA, WORLD);
    MPI_Recv(&word, 8, MPI_BYTE, 1 - rank, TAG_DATA, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&word, 8, MPI_BYTE, 0, TAG_DATA, WORLD);
    trips[i] = now() - start;
  }
  qsort(trips, iters, sizeof *trips, ascending);
  report("silence", "p50_ns", trips[iters / 2] * 1e9);
}

static void table(const char *name, long count) {
  int updating = strcmp(name, "update") == 0;
  uint64_t *mine, got[GATHER_BATCH], one = 1, seen = 0, total, x = 88172645463325252u + rank;
  MPI_Win win;
  MPI_Win_allocate(TABLE_WORDS * 8, 8, MPI_INFO_NULL, WORLD, &mine, &win);
  for (int i = 0; i < TABLE_WORDS; i++) mine[i] = !updating;
  count -= count % GATHER_BATCH;
  MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
  MPI_Win_sync(win);
  MPI_Barrier(WORLD);
  double start = now();
  for (long i = 0; i < count; i++) {
    x ^= x << 13, x ^= x >> 7, x ^= x << 17;
    int owner = (x >> 32) * ranks >> 32, word = x % TABLE_WORDS;
    if (updating) MPI_Accumulate(&one, 1, MPI_UINT64_T, owner, word, 1, MPI_UINT64_T, MPI_SUM, win);
    else MPI_Get(&got[i % GATHER_BATCH], 1, MPI_UINT64_T, owner, word, 1, MPI_UINT64_T, win);
    if (updating || (i + 1) % GATHER_BATCH != 0) continue;
    MPI_Win_flush_all(win);
    for (int k = 0; k < GATHER_BATCH; k++) seen += got[k];
  }
  MPI_Win_unlock_all(win);
  MPI_Barrier(WORLD);
  double seconds = now() - start;
  for (int i = 0; i < TABLE_WORDS && updating; i++) seen += mine[i];
  MPI_Allreduce(&seen, &total, 1, MPI_UINT64_T, MPI_SUM, WORLD);
  require(total == (uint64_t)count * ranks, "wrong total");
  report(name, "ops_per_s", total / seconds);
  MPI_Win_free(&win);
}

static void collective(const char *name, int bytes, long iters) {
  static const char *const names[] = {"barrier", "allreduce", "bcast", "alltoall"};
  int which = 0;
  while (which < 4 && strcmp(name, names[which]) != 0) which++;
  require(which < 4, "unknown workload");
  void *in = buffer((size_t)bytes * ranks), *out = buffer((size_t)bytes * ranks);
  double start = 0;
  for (long i = -iters / 10; i < iters; i++) {
    if (i == 0) start = now();
    if (which == 0) MPI_Barrier(WORLD);
    if (which == 1) MPI_Allreduce(in, out, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD);
    if (which == 2) MPI_Bcast(in, bytes, MPI_BYTE, (int)(labs(i) % ranks), WORLD);
    if (which == 3) MPI_Alltoall(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, WORLD);
  }
  MPI_Barrier(WORLD);
  report(name, "mean_ns", (now() - start) / iters * 1e9);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  require(argc == 4 && ranks >= 2, "usage: mpi_peer WORKLOAD SIZE COUNT, on two or more ranks");
  int size = atoi(argv[2]);
  long count = atol(argv[3]);
  MPI_Barrier(WORLD);
  if (strcmp(argv[1], "pingpong") == 0) pingpong(size, count);
  else if (strcmp(argv[1], "stream") == 0) stream(size, count);
  else if (strcmp(argv[1], "fanin") == 0) fanin(size, count);
  else if (strcmp(argv[1], "busy") == 0) busy(size, count);
  else if (strcmp(argv[1], "overlap") == 0) overlap(size, count);
  else if (strcmp(argv[1], "silence") == 0) silence(size, count);
  else if (strcmp(argv[1], "update") == 0 || strcmp(argv[1], "gather") == 0) table(argv[1], count);
  else collective(argv[1], size, count);
  return MPI_Finalize();
}
