/* Error handlers, and the classes of common mistakes. */
#include "common.h"

static void noted(MPI_Comm *comm, int *code, ...) {
  int members;
  MPI_Comm_size(*comm, &members);
  SAY("handled class %d among %d", class_of(*code), members);
}

static void mistakes(void) {
  int value = 0, len;
  MPI_Comm comm;
  MPI_Group group, other;
  MPI_Datatype type;
  MPI_Request request = MPI_REQUEST_NULL;
  char text[MPI_MAX_ERROR_STRING];
  REFUSED(MPI_Send(&value, 1, MPI_INT, size, 0, WORLD), MPI_ERR_RANK);
  REFUSED(MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK);
  REFUSED(MPI_Recv(&value, 1, MPI_INT, -9, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_RANK);
  REFUSED(MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
  REFUSED(MPI_Send(&value, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);
  REFUSED(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
  REFUSED(MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE);
  REFUSED(MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM);
  REFUSED(MPI_Bsend(&value, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
  REFUSED(MPI_Bcast(&value, 1, MPI_INT, size, WORLD), MPI_ERR_ROOT);
  REFUSED(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_BAND, WORLD), MPI_ERR_OP);
  REFUSED(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_OP_NULL, WORLD), MPI_ERR_OP);
  REFUSED(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG);
  REFUSED(MPI_Start(&request), MPI_ERR_REQUEST);
  REFUSED(MPI_Cartdim_get(WORLD, &value), MPI_ERR_TOPOLOGY);
  REFUSED(MPI_Cart_create(WORLD, 1, (int[]){size + 1}, &value, 0, &comm), MPI_ERR_ARG);
  REFUSED(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS);
  REFUSED(MPI_Comm_free(&(MPI_Comm){WORLD}), MPI_ERR_COMM);
  REFUSED(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, NULL), MPI_ERR_KEYVAL);
  REFUSED(MPI_Type_free(&(MPI_Datatype){MPI_INT}), MPI_ERR_TYPE);
  MPI_Type_contiguous(1, MPI_INT, &type);
  REFUSED(MPI_Send(&value, 1, type, 0, 0, WORLD), MPI_ERR_TYPE);
  MPI_Comm_group(WORLD, &group);
  REFUSED(MPI_Group_incl(group, 2, (int[]){0, size}, &other), MPI_ERR_RANK);
  REFUSED(MPI_Group_size(MPI_GROUP_NULL, &value), MPI_ERR_GROUP);
  MPI_Error_string(MPI_ERR_RANK, text, &len);
  CHECK(len > 0 && len == (int)strlen(text));
}

static void truncation(void) {
  for (int len = 4; len < 100000; len *= 100) {
    int *out = numbers(len, 1), *in = numbers(len, 2), guard = in[len / 2];
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Isend(out, len, MPI_INT, next, 3, WORLD, &requests[0]);
    REFUSED(MPI_Recv(in, len / 2, MPI_INT, previous, MPI_ANY_TAG, WORLD, statuses), MPI_ERR_TRUNCATE);
    CHECK(statuses[0].MPI_TAG == 3 && MPI_Wait(&requests[0], MPI_STATUS_IGNORE) == MPI_SUCCESS);
    MPI_Irecv(in, len / 2, MPI_INT, previous, 4, WORLD, &requests[1]);
    MPI_Send(out, len, MPI_INT, next, 4, WORLD);
    REFUSED(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE && in[len / 2] == guard);
  }
}

static void handlers(void) {
  MPI_Errhandler handler, got;
  MPI_Comm comm, child;
  char text[MPI_MAX_ERROR_STRING];
  int class, code, len;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_create_errhandler(noted, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Comm_split(comm, rank % 2, 0, &child);
  MPI_Comm_get_errhandler(child, &got);
  CHECK(got == handler);
  MPI_Errhandler_free(&got), MPI_Errhandler_free(&handler), MPI_Comm_free(&comm);
  MPI_Send(&len, 1, MPI_INT, 99, 0, child);
  MPI_Comm_call_errhandler(child, MPI_ERR_OTHER);
  MPI_Add_error_class(&class);
  MPI_Add_error_code(class, &code);
  MPI_Add_error_string(code, "one of ours");
  MPI_Error_string(code, text, &len);
  CHECK(class_of(code) == class && strcmp(text, "one of ours") == 0);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  mistakes(), truncation(), handlers();
  return end();
}
