/* Requests whose work the program does, and the order in which their callbacks run. */
#include "common.h"
#include <pthread.h>

struct job {
  MPI_Request request;
  int cancelled, outcome;
  char calls[16];
};

static int query(void *state, MPI_Status *status) {
  struct job *job = state;
  strcat(job->calls, "q");
  status->MPI_SOURCE = 5, status->MPI_TAG = 6;
  MPI_Status_set_elements(status, MPI_INT, 7);
  MPI_Status_set_cancelled(status, job->cancelled);
  return MPI_SUCCESS;
}

static int release(void *state) {
  struct job *job = state;
  strcat(job->calls, "f");
  return job->outcome;
}

static int cancel(void *state, int is_complete) {
  struct job *job = state;
  strcat(job->calls, is_complete ? "C" : "c");
  job->cancelled = !is_complete;
  return MPI_SUCCESS;
}

static MPI_Request start(struct job *job) {
  memset(job, 0, sizeof *job);
  MPI_Grequest_start(query, release, cancel, job, &job->request);
  return job->request;
}

static void *complete(void *job) {
  MPI_Grequest_complete(((struct job *)job)->request);
  return NULL;
}

int main(void) {
  struct job job;
  pthread_t thread;
  MPI_Status status, statuses[2];
  MPI_Request request, requests[2];
  int flag, got;
  begin(MPI_THREAD_MULTIPLE);

  request = start(&job);
  MPI_Test(&request, &flag, &status);
  CHECK(!flag && !job.calls[0]);
  pthread_create(&thread, NULL, complete, &job);
  MPI_Wait(&request, &status);
  pthread_join(thread, NULL);
  CHECK(request == MPI_REQUEST_NULL && !strcmp(job.calls, "qf"));
  CHECK(status.MPI_SOURCE == 5 && status.MPI_TAG == 6 && count_of(&status, MPI_INT) == 7);

  requests[0] = start(&job);
  MPI_Cancel(&requests[0]);
  complete(&job);
  MPI_Request_get_status(requests[0], &flag, MPI_STATUS_IGNORE);
  MPI_Irecv(&got, 1, MPI_INT, previous, 0, WORLD, &requests[1]);
  MPI_Send(&rank, 1, MPI_INT, next, 0, WORLD);
  MPI_Waitall(2, requests, statuses);
  CHECK(flag && got == previous && !strcmp(job.calls, "cqqf"));
  MPI_Test_cancelled(&statuses[0], &flag);
  CHECK(flag);

  request = start(&job);
  MPI_Request_free(&request);
  complete(&job);
  CHECK(request == MPI_REQUEST_NULL && !strcmp(job.calls, "f"));

  request = start(&job);
  complete(&job);
  MPI_Cancel(&request);
  MPI_Request_free(&request);
  CHECK(!strcmp(job.calls, "Cf"));

  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  request = start(&job);
  job.outcome = MPI_ERR_OTHER;
  complete(&job);
  REFUSED(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
  return end();
}
