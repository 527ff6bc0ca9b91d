/* Looking at statuses and requests, finding datatypes, and removing errors. */
#include "common.h"

static void statuses(void) {
  MPI_Status status;
  int source, tag, error;
  MPI_Status_set_source(&status, 4), MPI_Status_set_tag(&status, 5), MPI_Status_set_error(&status, MPI_ERR_TAG);
  CHECK(status.MPI_SOURCE == 4 && status.MPI_TAG == 5 && status.MPI_ERROR == MPI_ERR_TAG);
  MPI_Status_get_source(&status, &source), MPI_Status_get_tag(&status, &tag), MPI_Status_get_error(&status, &error);
  CHECK(source == 4 && tag == 5 && error == MPI_ERR_TAG);
}

static void requests(void) {
  MPI_Request all[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Status found[3];
  int values[2], flag, index, count, indices[3];
  MPI_Request_get_status_any(3, all, &index, &flag, found), CHECK(flag && index == MPI_UNDEFINED);
  MPI_Request_get_status_some(3, all, &count, indices, found), CHECK(count == MPI_UNDEFINED);
  for (int at = 1; at < 3; at++) MPI_Irecv(&values[at - 1], 1, MPI_INT, rank, at, WORLD, &all[at]);
  MPI_Request_get_status_any(3, all, &index, &flag, found), CHECK(!flag && index == MPI_UNDEFINED);
  MPI_Request_get_status_some(3, all, &count, indices, found), CHECK(count == 0);
  MPI_Send(&rank, 1, MPI_INT, rank, 2, WORLD);
  do MPI_Request_get_status_any(3, all, &index, &flag, found);
  while (!flag);
  CHECK(index == 2 && found[0].MPI_TAG == 2);
  found[0].MPI_TAG = 0;
  MPI_Request_get_status_some(3, all, &count, indices, found), CHECK(count == 1 && indices[0] == 2 && found[0].MPI_TAG == 2);
  MPI_Request_get_status_all(3, all, &flag, found), CHECK(!flag);
  MPI_Send(&rank, 1, MPI_INT, rank, 1, WORLD);
  do MPI_Request_get_status_all(3, all, &flag, found);
  while (!flag);
  CHECK(found[0].MPI_TAG == MPI_ANY_TAG && found[1].MPI_TAG == 1 && found[2].MPI_TAG == 2);
  /* They are still active. */
  MPI_Waitsome(3, all, &count, indices, found), CHECK(count == 2);
}

static void datatypes(void) {
  MPI_Datatype type;
  int classes[] = {MPI_TYPECLASS_INTEGER, MPI_TYPECLASS_REAL, MPI_TYPECLASS_COMPLEX}, bytes;
  for (int at = 0; at < 3; at++) OK(MPI_Type_match_size(classes[at], 8, &type)), MPI_Type_size(type, &bytes), CHECK(bytes == 8);
  REFUSED(MPI_Type_match_size(MPI_TYPECLASS_REAL, 3, &type), MPI_ERR_ARG);
  MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type), CHECK(type == MPI_DOUBLE_INT);
  MPI_Type_get_value_index(MPI_INT, MPI_INT, &type), CHECK(type == MPI_2INT);
}

static void errors(void) {
  int class, code, found;
  MPI_Add_error_class(&class), MPI_Add_error_code(class, &code), MPI_Add_error_string(code, "mine");
  CHECK(MPI_Remove_error_class(class) != MPI_SUCCESS && MPI_Remove_error_code(code) != MPI_SUCCESS);
  CHECK(MPI_Remove_error_code(MPI_ERR_TAG) != MPI_SUCCESS);
  MPI_Error_class(code, &found), CHECK(found == class);
  OK(MPI_Remove_error_string(code)), OK(MPI_Remove_error_code(code)), OK(MPI_Remove_error_class(class));
  CHECK(MPI_Remove_error_code(code) != MPI_SUCCESS);
}

int main(void) {
  MPI_Info info;
  char text[8];
  int flag, dims[3] = {0};
  begin(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  statuses(), requests(), datatypes(), errors();
  MPI_Abi_get_info(&info), MPI_Info_get(info, "mpi_count_size", 7, text, &flag), MPI_Info_free(&info);
  CHECK(flag && atoi(text) == sizeof(MPI_Count));
  MPI_Dims_create(34425, 3, dims), CHECK(dims[0] == 51 && dims[1] == 27 && dims[2] == 25);
  return end();
}
