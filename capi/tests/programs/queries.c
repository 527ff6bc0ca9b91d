/* What can be asked of the library and of its objects, and what can be attached to those. */
#include "common.h"
#include <unistd.h>

static int noted_code, deleted_value;

static void machine(void) {
  static char text[MPI_MAX_LIBRARY_VERSION_STRING];
  char host[MPI_MAX_PROCESSOR_NAME];
  int len, major, minor, level, *memory;
  const double start = MPI_Wtime();
  CHECK(MPI_Abi_get_version(&major, &minor) == MPI_SUCCESS && major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
  CHECK(MPI_Get_library_version(text, &len) == MPI_SUCCESS && len > 0 && len == (int)strlen(text));
  CHECK(MPI_Get_processor_name(text, &len) == MPI_SUCCESS && gethostname(host, sizeof host) == 0 && !strcmp(text, host));
  CHECK(MPI_Query_thread(&level) == MPI_SUCCESS && level == MPI_THREAD_FUNNELED);
  CHECK(MPI_Aint_add(1000, 24) == 1024 && MPI_Aint_diff(1000, 1024) == -24);
  OK(MPI_Pcontrol(1)), OK(MPI_Alloc_mem(4000, MPI_INFO_NULL, &memory));
  memory[999] = 1, OK(MPI_Free_mem(memory));
  usleep(2000);
  CHECK(MPI_Wtime() - start > 0.001 && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);
}

#define ROUND_TRIP(kind, handle) CHECK(MPI_##kind##_fromint(MPI_##kind##_toint(handle)) == (handle))

static void integers(MPI_Win win, MPI_File file) {
  MPI_Request request;
  MPI_Message message;
  MPI_Info info;
  MPI_Info_create(&info);
  MPI_Isend(NULL, 0, MPI_INT, rank, 0, WORLD, &request), MPI_Mprobe(rank, 0, WORLD, &message, MPI_STATUS_IGNORE);
  ROUND_TRIP(Group, MPI_GROUP_EMPTY), ROUND_TRIP(Op, MPI_SUM), ROUND_TRIP(Type, MPI_DOUBLE), ROUND_TRIP(Errhandler, MPI_ERRORS_RETURN);
  ROUND_TRIP(Request, request), ROUND_TRIP(Message, message), ROUND_TRIP(Info, info), ROUND_TRIP(Win, win), ROUND_TRIP(File, file);
  MPI_Mrecv(NULL, 0, MPI_INT, &message, MPI_STATUS_IGNORE), MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Info_free(&info);
}

static void communicators(void) {
  MPI_Comm copy;
  MPI_Request request;
  int key, flag, relation, *value;
  OK(MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &copy)), MPI_Comm_compare(copy, WORLD, &relation);
  CHECK(relation == MPI_CONGRUENT);
  MPI_Keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, &key, NULL);
  OK(MPI_Attr_put(copy, key, &rank)), MPI_Attr_get(copy, key, &value, &flag);
  CHECK(flag && value == &rank);
  OK(MPI_Attr_delete(copy, key)), MPI_Attr_get(copy, key, &value, &flag), OK(MPI_Keyval_free(&key));
  CHECK(!flag && key == MPI_KEYVAL_INVALID);
  /* Rank 1 enters the barrier only once rank 0 has found that it is not over. */
  if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  OK(MPI_Ibarrier(copy, &request));
  if (rank == 0) MPI_Test(&request, &flag, MPI_STATUS_IGNORE), CHECK(!flag), MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  MPI_Comm_free(&copy);
}

static void datatypes(void) {
  MPI_Datatype strided, type, inner;
  MPI_Count bytes, bounds[4], counts[3], lens[4];
  MPI_Status status = {0};
  char name[MPI_MAX_OBJECT_NAME];
  int key, flag, len, combiner, *value;
  MPI_Type_vector_c(2, 1, 3, MPI_INT, &strided), MPI_Type_create_resized(strided, -4, 40, &type);
  OK(MPI_Type_size_x(type, &bytes)), OK(MPI_Type_get_extent_x(type, bounds, bounds + 1));
  OK(MPI_Type_get_true_extent_x(type, bounds + 2, bounds + 3));
  CHECK(bytes == 8 && bounds[0] == -4 && bounds[1] == 40 && bounds[2] == 0 && bounds[3] == 16);
  OK(MPI_Type_get_envelope_c(strided, lens, lens + 1, lens + 2, lens + 3, &combiner));
  CHECK(lens[0] == 0 && lens[1] == 0 && lens[2] == 3 && lens[3] == 1 && combiner == MPI_COMBINER_VECTOR);
  OK(MPI_Type_get_contents_c(strided, 0, 0, 3, 1, NULL, NULL, counts, &inner));
  CHECK(counts[0] == 2 && counts[1] == 1 && counts[2] == 3 && inner == MPI_INT);
  OK(MPI_Status_set_elements_x(&status, MPI_INT, 3000000000)), OK(MPI_Get_elements_x(&status, MPI_INT, &bytes));
  CHECK(bytes == 3000000000);
  OK(MPI_Type_set_name(type, "halo")), MPI_Type_get_name(type, name, &len);
  CHECK(len == 4 && !strcmp(name, "halo"));
  MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &key, NULL), MPI_Type_set_attr(type, key, &rank);
  OK(MPI_Type_delete_attr(type, key)), MPI_Type_get_attr(type, key, &value, &flag), OK(MPI_Type_free_keyval(&key));
  CHECK(!flag && key == MPI_KEYVAL_INVALID);
}

static void null_names(void) {
  char name[MPI_MAX_OBJECT_NAME];
  int len;
  CHECK(MPI_Comm_get_name(MPI_COMM_NULL, name, &len) == MPI_SUCCESS && !strcmp(name, "MPI_COMM_NULL") && len == 13);
  CHECK(MPI_Type_get_name(MPI_DATATYPE_NULL, name, &len) == MPI_SUCCESS && !strcmp(name, "MPI_DATATYPE_NULL"));
  CHECK(MPI_Win_get_name(MPI_WIN_NULL, name, &len) == MPI_SUCCESS && !strcmp(name, "MPI_WIN_NULL"));
}

static void weights(void) {
  for (int is_weighted = 0; is_weighted < 2; is_weighted++) {
    MPI_Comm graph, copy;
    int edges = rank == 0, in, out, found, *weights = !is_weighted ? MPI_UNWEIGHTED : edges ? &size : MPI_WEIGHTS_EMPTY;
    MPI_Dist_graph_create_adjacent(WORLD, edges, &rank, weights, edges, &rank, weights, MPI_INFO_NULL, 0, &graph);
    MPI_Comm_dup(graph, &copy), MPI_Dist_graph_neighbors_count(copy, &in, &out, &found);
    CHECK(in == edges && out == edges && found == is_weighted);
  }
}

static int is_everyone(MPI_Group group) {
  MPI_Group everyone;
  int relation;
  MPI_Comm_group(WORLD, &everyone), MPI_Group_compare(group, everyone, &relation);
  return relation == MPI_IDENT;
}

static void window_failed(MPI_Win *win, int *code, ...) { noted_code = *win == MPI_WIN_NULL ? 0 : *code; }
static void file_failed(MPI_File *file, int *code, ...) { noted_code = *file == MPI_FILE_NULL ? 0 : *code; }

static int forget(MPI_Win win, int key, void *value, void *extra) {
  (void)win, (void)key;
  deleted_value = *(int *)value + *(int *)extra;
  return MPI_SUCCESS;
}

static void windows(MPI_Win win, const int *cell) {
  MPI_Errhandler handler, got;
  MPI_Group group, peer;
  char name[MPI_MAX_OBJECT_NAME];
  int key, flag, len, *value;
  OK(MPI_Win_set_name(win, "cells")), OK(MPI_Win_get_name(win, name, &len));
  CHECK(len == 5 && !strcmp(name, "cells") && MPI_Win_get_group(win, &group) == MPI_SUCCESS && is_everyone(group));
  OK(MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, forget, &key, &size)), OK(MPI_Win_set_attr(win, key, &rank));
  MPI_Win_get_attr(win, key, &value, &flag), OK(MPI_Win_delete_attr(win, key)), OK(MPI_Win_free_keyval(&key));
  CHECK(flag && value == &rank && deleted_value == rank + size && key == MPI_KEYVAL_INVALID);
  OK(MPI_Win_create_errhandler(window_failed, &handler)), MPI_Win_set_errhandler(win, handler);
  OK(MPI_Win_get_errhandler(win, &got)), OK(MPI_Win_call_errhandler(win, MPI_ERR_RMA_RANGE));
  CHECK(got == handler && noted_code == MPI_ERR_RMA_RANGE);
  MPI_Group_incl(group, 1, &next, &peer), MPI_Win_post(peer, 0, win), MPI_Win_start(peer, 0, win);
  MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win), MPI_Win_complete(win), OK(MPI_Win_wait(win));
  CHECK(*cell == previous);
}

static void files(MPI_File file, int expected_mode) {
  MPI_Errhandler handler, got;
  MPI_Group group;
  MPI_Info info;
  int mode;
  CHECK(MPI_File_get_amode(file, &mode) == MPI_SUCCESS && mode == expected_mode);
  CHECK(MPI_File_get_group(file, &group) == MPI_SUCCESS && is_everyone(group));
  OK(MPI_File_get_info(file, &info)), OK(MPI_File_set_info(file, info)), OK(MPI_Info_free(&info));
  OK(MPI_File_create_errhandler(file_failed, &handler)), MPI_File_set_errhandler(file, handler);
  OK(MPI_File_get_errhandler(file, &got)), OK(MPI_File_call_errhandler(file, MPI_ERR_QUOTA));
  CHECK(got == handler && noted_code == MPI_ERR_QUOTA);
}

int main(void) {
  const int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
  int cell = -1;
  MPI_Win win;
  MPI_File file;
  begin(MPI_THREAD_FUNNELED);
  MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, WORLD, &win), MPI_File_open(WORLD, "scratch", mode, MPI_INFO_NULL, &file);
  machine(), integers(win, file), communicators(), datatypes(), null_names(), weights(), windows(win, &cell), files(file, mode);
  MPI_Win_free(&win), MPI_File_close(&file);
  return end();
}
