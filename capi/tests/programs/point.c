/* Sends, receives, probes and requests. */
#include "common.h"

#define SAY_STATUS(status) SAY("from %d, tag %d, %d ints", (status).MPI_SOURCE, (status).MPI_TAG, count_of(&(status), MPI_INT))

static void modes(void) {
  int (*const sends[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
  int (*const starts[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
      MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend, MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
  const int lens[] = {0, 1, 2, 7, 4090, 8192, 8193, 300000}, room = 4 * (4 * 300000 + MPI_BSEND_OVERHEAD);
  void *buffer = malloc(room), *detached;
  MPI_Buffer_attach(buffer, room);
  for (int form = 0; form < 12; form++) {
    for (int which = 0; which < COUNT(lens); which++) {
      int len = lens[which], *out = numbers(len, form), *in = numbers(len + 3, 0);
      MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
      MPI_Status statuses[2];
      MPI_Irecv(in, len + 3, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
      MPI_Barrier(WORLD);
      if (form < 4) sends[form](out, len, MPI_INT, next, form, WORLD);
      else starts[form - 4](out, len, MPI_INT, next, form, WORLD, &requests[1]);
      if (form >= 8) MPI_Start(&requests[1]);
      MPI_Waitall(2, requests, statuses);
      CHECK(requests[0] == MPI_REQUEST_NULL && (requests[1] == MPI_REQUEST_NULL) == (form < 8));
      if (form >= 8) MPI_Request_free(&requests[1]);
      SAY_STATUS(statuses[0]);
      SAY_BYTES(in, (len + 3) * sizeof *in);
      free(out), free(in);
    }
  }
  int len;
  MPI_Buffer_detach(&detached, &len);
  CHECK(detached == buffer && len == room);
}

static void order(void) {
  enum { MESSAGES = 60, LONG = 20000 };
  int *out = numbers(LONG + MESSAGES, 1), *in = numbers(LONG, 0);
  MPI_Request requests[MESSAGES];
  MPI_Status status;
  for (int i = 0; i < MESSAGES; i++) MPI_Isend(out + i, i % 4 ? i : LONG, MPI_INT, next, i % 3, WORLD, &requests[i]);
  for (int i = 0; i < MESSAGES; i++) {
    MPI_Recv(in, LONG, MPI_INT, i % 2 ? previous : MPI_ANY_SOURCE, i < 15 ? 2 : MPI_ANY_TAG, WORLD, &status);
    SAY_STATUS(status);
    SAY_BYTES(in, LONG * sizeof *in);
  }
  MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

static void completions(void) {
  for (int form = 0; form < 8; form++) {
    int in[4] = {0}, indices[5], left = 4, flag, some;
    MPI_Request requests[5] = {[4] = MPI_REQUEST_NULL};
    MPI_Status statuses[5];
    for (int i = 0; i < 4; i++) MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &requests[i]);
    MPI_Testall(5, requests, &flag, statuses);
    CHECK(!flag);
    MPI_Testany(5, requests, indices, &flag, statuses);
    CHECK(!flag && indices[0] == MPI_UNDEFINED);
    MPI_Barrier(WORLD);
    for (int i = 3; i >= 0; i--) MPI_Send(&(int){10 * rank + i}, 1, MPI_INT, next, i, WORLD);
    for (; left > 0; left -= some) {
      some = 1, indices[0] = left - 1;
      if (form == 0) MPI_Wait(&requests[left - 1], statuses);
      if (form == 1) MPI_Test(&requests[left - 1], &some, statuses);
      if (form == 2) MPI_Waitany(5, requests, indices, statuses);
      if (form == 3) MPI_Testany(5, requests, indices, &some, statuses);
      if (form == 4) MPI_Waitsome(5, requests, &some, indices, statuses);
      if (form == 5) MPI_Testsome(5, requests, &some, indices, statuses);
      if (form == 6) {
        MPI_Testall(5, requests, &flag, statuses);
        for (some = 0; some < 4 * flag; some++) indices[some] = some;
      }
      if (form == 7) MPI_Request_get_status(requests[left - 1], &some, statuses);
      if (form == 7 && some) MPI_Wait(&requests[left - 1], MPI_STATUS_IGNORE);
      for (int i = 0; i < some; i++) CHECK(statuses[i].MPI_TAG == indices[i] && requests[indices[i]] == MPI_REQUEST_NULL);
    }
    SAY_BYTES(in, sizeof in);
    MPI_Waitany(5, requests, indices, statuses);
    MPI_Waitsome(5, requests, &some, indices + 1, statuses + 1);
    CHECK(indices[0] == MPI_UNDEFINED && some == MPI_UNDEFINED);
    SAY_STATUS(statuses[0]);
  }
}

static void persistent(void) {
  int *out = numbers(50000, 2), *in = numbers(50000, 0);
  MPI_Request requests[2];
  MPI_Status status;
  MPI_Recv_init(in, 50000, MPI_INT, previous, 5, WORLD, &requests[0]);
  MPI_Send_init_c(out, 50000, MPI_INT, next, 5, WORLD, &requests[1]);
  for (int round = 0; round < 4; round++) {
    MPI_Wait(&requests[0], &status);
    SAY_STATUS(status);
    out[round] += 1000;
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    SAY_BYTES(in, 50000 * sizeof *in);
  }
  MPI_Start(&requests[1]);
  MPI_Request_free(&requests[1]);
  MPI_Start(&requests[0]);
  MPI_Wait(&requests[0], &status);
  SAY_STATUS(status);
  MPI_Request_free(&requests[0]);
}

static void probes(void) {
  int *out = numbers(40000, 3), *in = numbers(40000, 0), flag;
  MPI_Request requests[4];
  MPI_Message first, second;
  MPI_Status status;
  MPI_Iprobe(MPI_ANY_SOURCE, 77, WORLD, &flag, &status);
  CHECK(!flag);
  for (int i = 0; i < 3; i++) MPI_Isend(out + i, i == 1 ? 30000 : 5 + i, MPI_INT, next, 8, WORLD, &requests[i]);
  MPI_Probe(MPI_ANY_SOURCE, 8, WORLD, &status);
  SAY_STATUS(status);
  MPI_Mprobe(previous, 8, WORLD, &first, &status);
  for (flag = 0; !flag;) MPI_Improbe(previous, 8, WORLD, &flag, &second, &status);
  SAY_STATUS(status);
  for (flag = 0; !flag;) MPI_Iprobe(previous, 8, WORLD, &flag, &status);
  MPI_Recv_c(in, 10, MPI_INT, previous, 8, WORLD, &status);
  SAY_STATUS(status);
  MPI_Imrecv(in + 100, 30000, MPI_INT, &second, &requests[3]);
  MPI_Mrecv(in + 20, 10, MPI_INT, &first, &status);
  CHECK(first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
  SAY_BYTES(in, 40000 * sizeof *in);

  MPI_Mprobe(MPI_PROC_NULL, 8, WORLD, &first, &status);
  CHECK(first == MPI_MESSAGE_NO_PROC);
  MPI_Mrecv(in, 1, MPI_INT, &first, &status);
  SAY_STATUS(status);
  MPI_Sendrecv(out, 1, MPI_INT, MPI_PROC_NULL, 0, in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
  SAY_STATUS(status);
  MPI_Sendrecv_replace(out, 40000, MPI_INT, next, 1, previous, 1, WORLD, &status);
  SAY_BYTES(out, 40000 * sizeof *out);
  MPI_Sendrecv(out, 30000, MPI_INT, 0, 4, in, 40000, MPI_INT, 0, 4, MPI_COMM_SELF, &status);
  SAY_STATUS(status);
}

static void cancelling(void) {
  int value = -1, flag;
  MPI_Request request;
  MPI_Status status;
  MPI_Irecv(&value, 1, MPI_INT, previous, 9, WORLD, &request);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &flag);
  CHECK(flag && value == -1);
  MPI_Barrier(WORLD);
  MPI_Irecv(&value, 1, MPI_INT, previous, 9, WORLD, &request);
  MPI_Ssend(&rank, 1, MPI_INT, next, 9, WORLD);
  MPI_Barrier(WORLD);
  MPI_Cancel(&request);
  MPI_Wait(&request, &status);
  MPI_Test_cancelled(&status, &flag);
  CHECK(!flag && value == previous);
}

/* A send that is complete at once still has a request, which every call accepts. */
static void short_sends(void) {
  int in[6], flag, which, some, indices[3];
  MPI_Request sends[6], receives[6];
  for (int i = 0; i < 6; i++) MPI_Irecv(&in[i], 1, MPI_INT, previous, i, WORLD, &receives[i]);
  for (int i = 0; i < 6; i++) MPI_Isend(&rank, 1, MPI_INT, next, i, WORLD, &sends[i]);
  for (int i = 0; i < 6; i++) CHECK(sends[i] != MPI_REQUEST_NULL);
  for (flag = 0; !flag;) MPI_Request_get_status(sends[0], &flag, MPI_STATUS_IGNORE);
  MPI_Request_free(&sends[0]);
  MPI_Waitany(2, sends, &which, MPI_STATUS_IGNORE);
  CHECK(which == 1);
  for (flag = 0; !flag;) MPI_Test(&sends[2], &flag, MPI_STATUS_IGNORE);
  for (int left = 3; left > 0; left -= some) MPI_Waitsome(3, sends + 3, &some, indices, MPI_STATUSES_IGNORE);
  MPI_Waitall(6, receives, MPI_STATUSES_IGNORE);
  for (int i = 0; i < 6; i++) CHECK(sends[i] == MPI_REQUEST_NULL && in[i] == previous);
}

int main(void) {
  void (*const parts[])(void) = {modes, order, completions, persistent, probes, cancelling, short_sends};
  begin(MPI_THREAD_SINGLE);
  for (int part = 0; part < COUNT(parts); part++) parts[part](), MPI_Barrier(WORLD);
  return end();
}
