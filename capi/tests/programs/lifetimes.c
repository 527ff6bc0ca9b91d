/* Handles that are freed while they are in use, and calls that fail to make or free one. */
#include "common.h"
#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int key, live_attributes, handled;

static int count_deletion(MPI_Datatype type, int keyval, void *value, void *extra) {
  (void)type, (void)keyval, (void)value, (void)extra;
  live_attributes--;
  return MPI_SUCCESS;
}

static void add_pairs(void *lefts, void *rights, int *count, MPI_Datatype *type) {
  int bytes, flag, *value;
  OK(MPI_Type_size(*type, &bytes)), OK(MPI_Type_get_attr(*type, key, &value, &flag));
  CHECK(bytes == 8 && flag && value == &rank);
  for (int at = 0; at < 2 * *count; at++) ((int *)rights)[at] += ((int *)lefts)[at];
}

/* Rank 1 starts only once rank 0 has freed its datatype and made another. */
static void freed_datatype(void) {
  int mine[2] = {1, 2}, sum[2];
  MPI_Datatype pair, other;
  MPI_Request request;
  MPI_Op op;
  MPI_Type_create_keyval(MPI_TYPE_DUP_FN, count_deletion, &key, NULL);
  MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair), MPI_Op_create(add_pairs, 1, &op);
  MPI_Type_set_attr(pair, key, &rank), live_attributes++;
  if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Iallreduce(mine, sum, 1, pair, op, WORLD, &request);
  MPI_Type_free(&pair), MPI_Op_free(&op), MPI_Type_contiguous(100, MPI_INT, &other);
  if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
  OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
  CHECK(sum[0] == 2 && sum[1] == 4 && live_attributes == 0);
}

static void note_name(MPI_Comm *comm, int *code, ...) {
  char name[MPI_MAX_OBJECT_NAME];
  int len;
  OK(MPI_Comm_get_name(*comm, name, &len));
  CHECK(!strcmp(name, "freed") && *code != MPI_SUCCESS);
  handled++;
}

/* The world's errors are fatal, and so are those of the communicator that takes the freed one's place. */
static void freed_communicator(void) {
  for (int form = 0; form < 3; form++) {
    int pair[2] = {0}, one;
    MPI_Comm comm, other;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_name(comm, "freed");
    MPI_Errhandler_create(note_name, &handler), MPI_Comm_set_errhandler(comm, handler), MPI_Errhandler_free(&handler);
    MPI_Send(pair, 2, MPI_INT, next, 0, comm);
    if (form < 2) MPI_Irecv(&one, 1, MPI_INT, previous, 0, comm, &request);
    else MPI_Mprobe(previous, 0, comm, &message, &status);
    MPI_Comm_free(&comm), MPI_Comm_dup(WORLD, &other);
    if (form == 0) REFUSED(MPI_Wait(&request, &status), MPI_ERR_TRUNCATE);
    if (form == 1) REFUSED(MPI_Waitall(1, &request, &status), MPI_ERR_IN_STATUS);
    if (form == 2) REFUSED(MPI_Mrecv(&one, 1, MPI_INT, &message, &status), MPI_ERR_TRUNCATE);
    CHECK(handled == form + 1);
    MPI_Comm_free(&other);
  }
}

static int refuse_copy(MPI_Datatype type, int keyval, void *extra, void *value, void *copy, int *flag) {
  (void)type, (void)keyval, (void)extra, (void)value, (void)copy, (void)flag;
  return MPI_ERR_NO_MEM;
}

/* The call must be refused, and must overwrite `made` with the null handle. */
#define LEAVES_NULL(type, null, call) \
  do { \
    type made = (type)&rank; \
    CHECK((call) != MPI_SUCCESS && made == null); \
  } while (0)

static void failed_constructors(void) {
  MPI_Datatype type, before, after;
  MPI_Group everyone;
  int refusing;
  void *base = &rank;
  MPI_Comm_group(WORLD, &everyone);
  LEAVES_NULL(MPI_Comm, MPI_COMM_NULL, MPI_Comm_split(WORLD, -9, 0, &made));
  LEAVES_NULL(MPI_Comm, MPI_COMM_NULL, MPI_Cart_create(WORLD, 1, (int[]){9}, (int[]){0}, 0, &made));
  LEAVES_NULL(MPI_Group, MPI_GROUP_NULL, MPI_Group_incl(everyone, 1, &size, &made));
  LEAVES_NULL(MPI_Datatype, MPI_DATATYPE_NULL, MPI_Type_contiguous(-1, MPI_INT, &made));
  LEAVES_NULL(MPI_Op, MPI_OP_NULL, MPI_Op_create(NULL, 1, &made));
  LEAVES_NULL(MPI_Info, MPI_INFO_NULL, MPI_Info_dup(MPI_INFO_NULL, &made));
  LEAVES_NULL(MPI_Request, MPI_REQUEST_NULL, MPI_Isend(&rank, 1, MPI_INT, size, 0, WORLD, &made));
  LEAVES_NULL(MPI_Request, MPI_REQUEST_NULL, MPI_Ibcast(&rank, 1, MPI_INT, size, WORLD, &made));
  LEAVES_NULL(MPI_Win, MPI_WIN_NULL, MPI_Win_allocate((MPI_Aint)1 << 60, 1, MPI_INFO_NULL, WORLD, &base, &made));
  CHECK(base == NULL);

  /* The attribute that was copied first is deleted again, and the duplicate's number is free for the next datatype. */
  MPI_Type_create_keyval(refuse_copy, MPI_TYPE_NULL_DELETE_FN, &refusing, NULL), MPI_Type_contiguous(2, MPI_INT, &type);
  MPI_Type_set_attr(type, key, NULL), MPI_Type_set_attr(type, refusing, NULL);
  MPI_Type_dup(MPI_INT, &before), after = before, MPI_Type_free(&after);
  LEAVES_NULL(MPI_Datatype, MPI_DATATYPE_NULL, MPI_Type_dup(type, &made));
  MPI_Type_dup(MPI_INT, &after);
  CHECK(live_attributes == -1 && after == before);
}

static void nobody_accepts(void) {
  char port[MPI_MAX_PORT_NAME];
  MPI_Comm made;
  MPI_Info info;
  MPI_Open_port(MPI_INFO_NULL, port), MPI_Info_create(&info), MPI_Info_set(info, "timeout", " 0.2 ");
  REFUSED(MPI_Comm_connect(port, info, 1, WORLD, &made), MPI_ERR_PORT);
  MPI_Info_set(info, "timeout", "soon");
  REFUSED(MPI_Comm_connect(port, info, 1, WORLD, &made), rank == 1 ? MPI_ERR_INFO_VALUE : MPI_ERR_PORT);
  MPI_Close_port(port);
}

static int failing_descriptor = -1;

/* Stands in for the C library's, as a network file system whose quota has run out. */
int close(int descriptor) {
  int closed = syscall(SYS_close, descriptor);
  return descriptor == failing_descriptor ? (failing_descriptor = -1, errno = EDQUOT, -1) : closed;
}

static void note_quota(MPI_File *file, int *code, ...) { (void)file, handled = class_of(*code); }

static void closing_fails(void) {
  MPI_Errhandler handler;
  MPI_File file;
  struct stat wanted, found;
  MPI_File_open(WORLD, "scratch", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
  MPI_File_create_errhandler(note_quota, &handler), MPI_File_set_errhandler(file, handler), MPI_Errhandler_free(&handler);
  stat("scratch", &wanted);
  for (int descriptor = 0; rank == 1 && descriptor < 1024; descriptor++)
    if (fstat(descriptor, &found) == 0 && found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino) failing_descriptor = descriptor;
  REFUSED(MPI_File_close(&file), MPI_ERR_QUOTA);
  CHECK(handled == MPI_ERR_QUOTA && file == MPI_FILE_NULL && stat("scratch", &found) != 0);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  freed_datatype(), freed_communicator(), closing_fails();
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  failed_constructors(), nobody_accepts();
  return end();
}
