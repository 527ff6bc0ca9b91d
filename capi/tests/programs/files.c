/* Files. Those whose names begin with "answers." are compared byte for byte. */
#include "common.h"

enum { ROWS = 300, COLUMNS = 701 };
static MPI_File file;
static MPI_Status status;
static MPI_Request request;

static void say_places(void) {
  MPI_Offset bytes, own, shared, place;
  MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
  MPI_File_get_size(file, &bytes);
  MPI_File_get_position(file, &own);
  MPI_File_get_position_shared(file, &shared);
  MPI_File_get_byte_offset(file, 5, &place);
  SAY("%ld bytes; at %ld and %ld; %ld", (long)bytes, (long)own, (long)shared, (long)place);
  MPI_Barrier(WORLD);
}

static void views(void) {
  MPI_Datatype dealt, spaced, etype, filetype;
  MPI_Offset displacement;
  char representation[MPI_MAX_DATAREP_STRING];
  int bytes, *out = numbers(2 * ROWS * COLUMNS, 1), *in = numbers(2 * ROWS * COLUMNS, 2);
  MPI_Type_create_darray(size, rank, 2, (int[]){ROWS, COLUMNS}, (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC},
                         (int[]){MPI_DISTRIBUTE_DFLT_DARG, 4}, (int[]){1, size}, MPI_ORDER_C, MPI_INT, &dealt);
  MPI_Type_size(dealt, &bytes);
  MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
  MPI_File_open(WORLD, "answers.matrix", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  MPI_File_write_at(file, 4 * rank, &rank, 1, MPI_INT, &status);
  MPI_File_set_view(file, 16, MPI_INT, committed(dealt), "native", MPI_INFO_NULL);
  MPI_File_write(file, out, 10, MPI_INT, &status);
  MPI_File_write_all(file, out, bytes / 4 - 10, committed(spaced), &status);
  SAY("%d", count_of(&status, MPI_INT));
  say_places();
  MPI_File_iwrite_at(file, 20, out + 3, 50, MPI_INT, &request), MPI_Wait(&request, &status);
  MPI_File_write_at_all_begin(file, 100, out + 5, 1000 * rank, MPI_INT), MPI_File_write_at_all_end(file, out + 5, &status);
  MPI_File_seek(file, -7, MPI_SEEK_CUR);
  MPI_File_iwrite_all(file, out, 7, MPI_INT, &request), MPI_Wait(&request, &status);
  MPI_File_seek(file, 3, MPI_SEEK_SET);
  say_places();
  MPI_File_read_all(file, in, 5000, spaced, &status);
  MPI_File_iread(file, in + 20000, 9, MPI_INT, &request), MPI_Wait(&request, &status);
  MPI_File_read_at_all_c(file, 0, in + 30000, bytes / 4, MPI_INT, &status);
  SAY_BYTES(in, 2 * ROWS * COLUMNS * sizeof *in);
  MPI_File_get_view(file, &displacement, &etype, &filetype, representation);
  MPI_Type_size(filetype, &bytes);
  SAY("%ld %d %d %s", (long)displacement, etype == MPI_INT, bytes, representation);
  MPI_File_close(&file);
  CHECK(file == MPI_FILE_NULL);
}

static void pointers(void) {
  int *out = numbers(100, 3), in[100] = {0}, flag;
  MPI_File_open(WORLD, "answers.log", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
  MPI_File_preallocate(file, 100), MPI_File_set_size(file, 12), MPI_File_close(&file);
  MPI_File_open(WORLD, "answers.log", MPI_MODE_RDWR | MPI_MODE_APPEND, MPI_INFO_NULL, &file);
  say_places();
  MPI_File_set_atomicity(file, 1), MPI_File_get_atomicity(file, &flag);
  MPI_File_write_ordered(file, out, 2 * rank, MPI_INT, &status);
  MPI_Barrier(WORLD);
  MPI_File_write_shared(file, &size, flag, MPI_INT, &status);
  say_places();
  MPI_File_seek_shared(file, 12, MPI_SEEK_SET);
  MPI_File_read_ordered_begin(file, in, 2, MPI_INT), MPI_File_read_ordered_end(file, in, &status);
  MPI_File_seek(file, -8, MPI_SEEK_END);
  MPI_File_read(file, in + 10, 50, MPI_INT, &status);
  SAY("%d %016llx", count_of(&status, MPI_INT), digest(in, sizeof in));
  MPI_File_close(&file);
}

static void mistakes(void) {
  REFUSED(MPI_File_open(WORLD, "missing", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
  REFUSED(MPI_File_open(WORLD, "missing", MPI_MODE_RDONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file), MPI_ERR_AMODE);
  REFUSED(MPI_File_open(WORLD, "answers.log", MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL, MPI_INFO_NULL, &file), MPI_ERR_FILE_EXISTS);
  REFUSED(MPI_File_delete("missing", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
  MPI_File_open(WORLD, "answers.log", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
  REFUSED(MPI_File_write(file, &rank, 1, MPI_INT, &status), MPI_ERR_READ_ONLY);
  REFUSED(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "other", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
  MPI_File_close(&file);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  views(), pointers();
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
  mistakes();
  return end();
}
