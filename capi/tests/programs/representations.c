/* external32, registered representations, and Fortran's datatypes. */
#include "common.h"
#include <complex.h>
#include <wchar.h>

#define EXTERNAL(c_type, value, type, bytes) external(&(c_type){value}, type, bytes, sizeof bytes - 1)

static void external(void *value, MPI_Datatype type, const char *expected, MPI_Aint len) {
  char packed[64], again[64];
  long double back[4] = {0};
  MPI_Aint bytes, at[3] = {0};
  MPI_Pack_external_size("external32", 1, type, &bytes);
  OK(MPI_Pack_external("external32", value, 1, type, packed, sizeof packed, &at[0]));
  OK(MPI_Unpack_external("external32", packed, len, &at[1], back, 1, type));
  OK(MPI_Pack_external("external32", back, 1, type, again, sizeof again, &at[2]));
  CHECK(bytes == len && at[0] == len && at[1] == len && !memcmp(packed, expected, len) && !memcmp(again, expected, len));
}

static void packing(void) {
  struct { long value; int place; } pair = {-2, 3};
  char room[8];
  EXTERNAL(short, 0x102, MPI_SHORT, "\1\2");
  EXTERNAL(long, -2, MPI_LONG, "\xff\xff\xff\xfe");
  EXTERNAL(unsigned long, 0xfffffffe, MPI_UNSIGNED_LONG, "\xff\xff\xff\xfe");
  EXTERNAL(wchar_t, 0xabcd, MPI_WCHAR, "\xab\xcd");
  EXTERNAL(double, -2.5, MPI_DOUBLE, "\xc0\4\0\0\0\0\0\0");
  EXTERNAL(long double, 1.5, MPI_LONG_DOUBLE, "\x3f\xff\x80\0\0\0\0\0\0\0\0\0\0\0\0\0");
  EXTERNAL(float complex, 1 + 2 * I, MPI_C_FLOAT_COMPLEX, "\x3f\x80\0\0\x40\0\0\0");
  external(&pair, MPI_LONG_INT, "\xff\xff\xff\xfe\0\0\0\3", 8);
  REFUSED(MPI_Pack_external("external32", &(long){1L << 31}, 1, MPI_LONG, room, 8, &(MPI_Aint){0}), MPI_ERR_CONVERSION);
  REFUSED(MPI_Pack_external("external32", &pair, 1, MPI_LONG_INT, room, 7, &(MPI_Aint){0}), MPI_ERR_TRUNCATE);
  REFUSED(MPI_Pack_external_size("native", 1, MPI_INT, &(MPI_Aint){0}), MPI_ERR_UNSUPPORTED_DATAREP);
}

/* A representation in which a long is one digit. */
static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state) { return *extent = 1, type != MPI_LONG || state != &rank; }

static int to_digits(void *user, MPI_Datatype type, MPI_Count count, void *stored, MPI_Offset position, void *state) {
  for (int at = 0; at < count; at++) ((char *)stored)[at] = '0' + ((long *)user)[position + at];
  return type != MPI_LONG || state != &rank;
}

static int from_digits(void *user, MPI_Datatype type, MPI_Count count, void *stored, MPI_Offset position, void *state) {
  for (int at = 0; at < count; at++) ((long *)user)[position + at] = ((char *)stored)[at] - '0';
  return type == MPI_DATATYPE_NULL || state != &rank;
}

/* The two ranks' longs alternate in the file. */
static void file_in(const char *representation, const char *expected, int len) {
  MPI_File file;
  MPI_Datatype column, etype, filetype;
  MPI_Request request;
  MPI_Status status;
  MPI_Aint extent;
  MPI_Offset start;
  int elements;
  char name[MPI_MAX_DATAREP_STRING], bytes[32];
  long own[] = {rank, 2 + rank}, back[3] = {9, 9, 9};
  MPI_File_open(WORLD, "stored", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
  MPI_Type_create_subarray(1, (int[]){2}, (int[]){1}, &rank, MPI_ORDER_C, MPI_LONG, &column);
  OK(MPI_File_set_view(file, 0, MPI_LONG, committed(column), representation, MPI_INFO_NULL));
  MPI_File_get_view(file, &start, &etype, &filetype, name), MPI_File_get_type_extent(file, column, &extent);
  CHECK(!strcmp(name, representation) && extent == len / 2);
  OK(MPI_File_write_all(file, own, 2, MPI_LONG, &status)), CHECK(count_of(&status, MPI_LONG) == 2);
  OK(MPI_File_iread_at(file, 0, back, 3, MPI_LONG, &request)), OK(MPI_Wait(&request, &status));
  CHECK(count_of(&status, MPI_LONG) == 2 && !memcmp(own, back, sizeof own) && back[2] == 9);
  /* The file ends within the one item that is asked for. */
  MPI_Type_contiguous(3, MPI_LONG, &column), memset(back, 0, sizeof own);
  OK(MPI_File_read_at(file, 0, back, 1, committed(column), &status)), MPI_Get_elements(&status, column, &elements);
  CHECK(elements == 2 && !memcmp(own, back, sizeof own) && back[2] == 9);
  if (!strcmp(representation, "external32")) {
    long word = rank ? 1 : 1L << 40;
    REFUSED(MPI_File_write_at_all(file, 0, &word, 1, MPI_LONG, &status), MPI_ERR_CONVERSION);
  }
  MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL), MPI_File_read(file, bytes, sizeof bytes, MPI_BYTE, &status);
  CHECK(count_of(&status, MPI_BYTE) == len && !memcmp(bytes, expected, len));
  MPI_File_close(&file);
}

static void files(void) {
  OK(MPI_Register_datarep_c("digits", from_digits, to_digits, one_byte, &rank));
  REFUSED(MPI_Register_datarep("digits", MPI_CONVERSION_FN_NULL, MPI_CONVERSION_FN_NULL, one_byte, NULL), MPI_ERR_DUP_DATAREP);
  file_in("external32", "\0\0\0\0\0\0\0\1\0\0\0\2\0\0\0\3", 16), file_in("digits", "0123", 4);
}

static void kinds(void) {
  MPI_Datatype type, same, copy;
  int bytes, integers[2], combiner, unused;
  __extension__ __int128 wide = (__int128)(rank + 1) << 100;
  /* The halves 1.5 and 2, and the quads 1 and 1. */
  uint16_t half = rank ? 0x3e00 : 0x4000;
  uint64_t quad[] = {0, 0x3fffULL << 48};
  double pair[] = {5, 7 - rank};
  MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_INTEGER16, MPI_SUM, WORLD), CHECK(wide >> 100 == 3);
  MPI_Allreduce(MPI_IN_PLACE, &half, 1, MPI_REAL2, MPI_PROD, WORLD), CHECK(half == 0x4200);
  MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, WORLD), CHECK(pair[0] == 5 && pair[1] == 6);
  MPI_Type_create_f90_real(20, MPI_UNDEFINED, &type), MPI_Type_create_f90_real(20, MPI_UNDEFINED, &same), CHECK(type == same);
  MPI_Allreduce(MPI_IN_PLACE, quad, 1, type, MPI_SUM, WORLD), CHECK(quad[1] == 0x4000ULL << 48);
  MPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner), MPI_Type_get_contents(type, 2, 0, 0, integers, NULL, NULL);
  CHECK(combiner == MPI_COMBINER_F90_REAL && integers[0] == 20 && integers[1] == MPI_UNDEFINED);
  MPI_Type_dup(type, &copy), MPI_Type_get_contents(copy, 0, 0, 1, NULL, NULL, &same), CHECK(same == type);
  REFUSED(MPI_Type_free(&type), MPI_ERR_TYPE), REFUSED(MPI_Type_create_f90_integer(39, &type), MPI_ERR_ARG);
  MPI_Type_create_f90_integer(5, &type), MPI_Type_size(type, &bytes), CHECK(bytes == 4);
  MPI_Type_create_f90_complex(6, 38, &type), MPI_Type_size(type, &bytes), CHECK(bytes == 16);
}

static void conventions(void) {
  MPI_Info info;
  int truth = -1, falsehood = 0, is_set;
  MPI_Abi_get_fortran_info(&info), MPI_Abi_get_fortran_booleans(4, &truth, &falsehood, &is_set), CHECK(info == MPI_INFO_NULL && !is_set);
  REFUSED(MPI_Abi_set_fortran_info(hint("mpi_integer_size", "8")), MPI_ERR_ABI), OK(MPI_Abi_set_fortran_info(hint("mpi_real_size", "4")));
  MPI_Abi_get_fortran_info(&info), CHECK(has_hint(info, "mpi_real_size", "4"));
  OK(MPI_Abi_set_fortran_booleans(4, &truth, &falsehood)), REFUSED(MPI_Abi_set_fortran_booleans(4, &truth, &falsehood), MPI_ERR_ABI);
  MPI_Abi_get_fortran_booleans(4, &falsehood, &truth, &is_set), CHECK(is_set && falsehood == -1 && truth == 0);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  packing(), files(), kinds(), conventions();
  return end();
}
