/* Several threads of each rank in the library at once. */
#include "common.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 40, RELAYED = 300 };
static MPI_Comm comms[THREADS];
static _Thread_local int is_ours;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int baton;

static void add(void *lefts, void *rights, MPI_Count *count, MPI_Datatype *type) {
  int bytes;
  MPI_Type_size(*type, &bytes);
  CHECK(is_ours && bytes == sizeof(int));
  for (MPI_Count at = 0; at < *count; at++) ((int *)rights)[at] += ((int *)lefts)[at];
}

static void *work(void *argument) {
  int thread = (int)(intptr_t)argument, *data = calloc(20000, sizeof *data), is_main;
  MPI_Op op;
  is_ours = 1;
  MPI_Is_thread_main(&is_main);
  MPI_Op_create_c(add, 1, &op);
  for (int round = 0; round < ROUNDS; round++) {
    MPI_Comm comm;
    MPI_Comm_dup(comms[thread], &comm);
    data[0] = rank + thread + round;
    MPI_Sendrecv_replace(data, round % 2 ? 1 : 20000, MPI_INT, next, 0, previous, 0, comm, MPI_STATUS_IGNORE);
    CHECK(data[0] == previous + thread + round && !is_main);
    MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_INT, round % 3 ? op : MPI_SUM, thread ? comm : WORLD);
    CHECK(data[0] == size * (size - 1) / 2 + size * (thread + round));
    MPI_Comm_free(&comm);
  }
  /* Whichever thread sends them, messages arrive in the order that the mutex gave them. */
  for (int sent = 0; sent < RELAYED; sent++) {
    pthread_mutex_lock(&mutex);
    MPI_Send(&baton, 1, MPI_INT, next, 1, WORLD);
    baton++;
    pthread_mutex_unlock(&mutex);
  }
  return NULL;
}

static void *cancel(void *request) {
  MPI_Cancel(request);
  return NULL;
}

static MPI_File file;

static void *append(void *thread) {
  for (int round = 0; round < ROUNDS; round++) OK(MPI_File_write_shared(file, (int[]){1 + (int)(intptr_t)thread}, 1, MPI_INT, MPI_STATUS_IGNORE));
  return NULL;
}

static void share_a_file(int is_atomic) {
  pthread_t threads[THREADS];
  int written[2 * THREADS * ROUNDS + 1] = {0}, sum = 0;
  MPI_File_open(WORLD, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
  MPI_File_set_atomicity(file, is_atomic);
  for (intptr_t thread = 0; thread < THREADS; thread++) pthread_create(&threads[thread], NULL, append, (void *)thread);
  for (int thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], NULL);
  MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
  MPI_File_read_at(file, 0, written, COUNT(written), MPI_INT, MPI_STATUS_IGNORE);
  for (int at = 0; at < COUNT(written); at++) sum += written[at];
  CHECK(sum == size * ROUNDS * THREADS * (THREADS + 1) / 2);
  MPI_File_close(&file);
}

int main(void) {
  pthread_t threads[THREADS];
  MPI_Request request, same;
  MPI_Status status;
  int got;
  is_ours = 1;
  begin(MPI_THREAD_MULTIPLE);
  for (int thread = 0; thread < THREADS; thread++) MPI_Comm_dup(WORLD, &comms[thread]);
  for (intptr_t thread = 0; thread < THREADS; thread++) pthread_create(&threads[thread], NULL, work, (void *)thread);
  for (int expected = 0; expected < THREADS * RELAYED; expected++) {
    MPI_Recv(&got, 1, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(got == expected);
  }
  for (int thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], NULL);

  MPI_Irecv(&got, 1, MPI_INT, previous, 2, WORLD, &request);
  same = request;
  pthread_create(&threads[0], NULL, cancel, &same);
  MPI_Wait(&request, &status);
  pthread_join(threads[0], NULL);
  MPI_Test_cancelled(&status, &got);
  CHECK(got);
  share_a_file(0), share_a_file(1);
  return end();
}
