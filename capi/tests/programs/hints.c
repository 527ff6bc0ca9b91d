/* What hints and assertions do, and hardware splits. */
#include "common.h"
#include <sys/stat.h>

static void communicators(void) {
  MPI_Comm comm, copy;
  MPI_Info info;
  int flag;
  MPI_Comm_dup_with_info(WORLD, hint("mpi_assert_no_any_source", "true"), &comm);
  MPI_Comm_set_info(comm, hint("mpi_assert_no_any_tag", "true")), MPI_Comm_set_info(comm, hint("mpi_assert_no_any_tag", "perhaps"));
  REFUSED(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &flag, MPI_STATUS_IGNORE), MPI_ERR_RANK);
  REFUSED(MPI_Iprobe(0, MPI_ANY_TAG, comm, &flag, MPI_STATUS_IGNORE), MPI_ERR_TAG);
  OK(MPI_Iprobe(MPI_PROC_NULL, 0, comm, &flag, MPI_STATUS_IGNORE));
  MPI_Comm_set_info(comm, hint("unknown", "1")), MPI_Comm_get_info(comm, &info), CHECK(has_hint(info, "unknown", NULL));
  MPI_Comm_dup(comm, &copy), MPI_Comm_get_info(copy, &info), CHECK(has_hint(info, "mpi_assert_no_any_tag", "false"));
  MPI_Info_create_env(0, NULL, &info), CHECK(has_hint(info, "maxprocs", "2"));
  MPI_Info_dup(MPI_INFO_ENV, &info), CHECK(has_hint(info, "thread_level", "MPI_THREAD_SINGLE"));
}

static int split_size(int type, const char *key, const char *value) {
  MPI_Comm made;
  int ranks = 0;
  OK(MPI_Comm_split_type(WORLD, type, 0, hint(key, value), &made));
  if (made != MPI_COMM_NULL) MPI_Comm_size(made, &ranks), MPI_Comm_free(&made);
  return ranks;
}

static void hardware(void) {
  MPI_Info info;
  MPI_Get_hw_resource_info(&info), CHECK(has_hint(info, "hwloc://Machine", "true"));
  CHECK(split_size(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "hwloc://Machine") == 2);
  CHECK(split_size(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "mpi_shared_memory") == split_size(MPI_COMM_TYPE_SHARED, "a", "b"));
  CHECK(split_size(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "abacus") == 0 && split_size(MPI_COMM_TYPE_HW_GUIDED, "a", "b") == 0);
  CHECK(split_size(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF") == 1);
  CHECK(split_size(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://WORLD") == 2 && split_size(MPI_COMM_TYPE_HW_UNGUIDED, "a", "b") < 2);
  MPI_Comm part;
  char chosen[64];
  int is_named;
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, info = hint("a", "b"), &part);
  MPI_Info_get(info, "mpi_hw_resource_type", 63, chosen, &is_named), CHECK(is_named == (part != MPI_COMM_NULL));
  MPI_Get_hw_resource_info(&info);
  CHECK(has_hint(info, "hwloc://PU", split_size(MPI_COMM_TYPE_HW_GUIDED, "mpi_hw_resource_type", "hwloc://PU") ? "true" : "false"));
}

static void memory(void) {
  MPI_Comm node;
  MPI_Win win;
  MPI_Info info;
  char *base;
  MPI_Alloc_mem(1, hint("mpi_minimum_memory_alignment", "65536"), &base), CHECK((uintptr_t)base % 65536 == 0), MPI_Free_mem(base);
  MPI_Win_allocate(1, 1, hint("mpi_minimum_memory_alignment", rank ? "4096" : "3"), WORLD, &base, &win), CHECK((uintptr_t)base % 4096 == 0);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN), MPI_Win_set_info(win, hint("no_locks", "true"));
  MPI_Win_get_info(win, &info), CHECK(has_hint(info, "no_locks", "true"));
  REFUSED(MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC), MPI_Win_free(&win);
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Win_allocate_shared(1, 1, hint("alloc_shared_noncontig", "true"), node, &base, &win), CHECK((uintptr_t)base % 128 == 0);
  MPI_Win_free(&win);
}

static void files(void) {
  MPI_File file;
  MPI_Info info;
  MPI_Datatype spaced;
  struct stat found;
  int *own = numbers(100000, 0), *back = numbers(100000, 1);
  MPI_File_open(WORLD, "hinted", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, hint("file_perm", "0600"), &file);
  MPI_File_get_info(file, &info), CHECK(has_hint(info, "filename", "hinted") && !stat("hinted", &found) && (found.st_mode & 0777) == 0600);
  MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
  /* The ranks need not agree. */
  const char *hints[][2] = {{"cb_buffer_size", rank ? "1" : "1000000"}, {"collective_buffering", rank ? "false" : "true"}};
  for (int at = 0; at < 2; at++) {
    MPI_File_set_view(file, 4 * rank, MPI_INT, committed(spaced), "native", hint(hints[at][0], hints[at][1]));
    MPI_File_get_info(file, &info), CHECK(has_hint(info, hints[at][0], hints[at][1]));
    own[99999] = at, OK(MPI_File_write_all(file, own, 100000, MPI_INT, MPI_STATUS_IGNORE));
    MPI_File_read_at(file, 0, back, 100000, MPI_INT, MPI_STATUS_IGNORE), CHECK(!memcmp(own, back, 400000));
  }
  MPI_File_close(&file);
}

/* The null process stands for the lowest rank that has memory, whether or not that memory can be reached. */
static void lowest_part(void) {
  MPI_Win win;
  MPI_Aint first, lowest;
  void *base;
  int unit;
  MPI_Win_allocate(8 + rank, 1, MPI_INFO_NULL, WORLD, &base, &win);
  MPI_Win_shared_query(win, 0, &first, &unit, &base), MPI_Win_shared_query(win, MPI_PROC_NULL, &lowest, &unit, &base);
  CHECK(lowest == first), MPI_Win_free(&win);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  communicators(), hardware(), memory(), files();
  lowest_part();
  return end();
}
