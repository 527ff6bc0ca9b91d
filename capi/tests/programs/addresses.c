/* Buffers that move, arguments that must not be read, and items whose parts lie far apart. */
#undef NDEBUG
#include <assert.h>
#include <mpi.h>
#include <shmem.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static char text[32 << 20];

/* shmem_init maps other pages in the place of the static variables. */
static void a_read_is_under_way_as_openshmem_starts(const char *path) {
  MPI_File file;
  MPI_Request request;
  char *written = memset(malloc(sizeof text), 7, sizeof text);
  assert(!MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
  assert(!MPI_File_write_at(file, 0, written, sizeof text, MPI_CHAR, MPI_STATUS_IGNORE));
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_File_iread_at(file, 0, text, sizeof text, MPI_CHAR, &request);
  shmem_init();
  assert(!MPI_Wait(&request, MPI_STATUS_IGNORE) && !memcmp(text, written, sizeof text));
  MPI_File_close(&file), free(written), shmem_finalize();
}

static void in_place_the_arrays_of_the_sends_are_not_read(int rank) {
  int *unreadable = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), blocks[] = {rank, rank};
  MPI_Alltoallv(MPI_IN_PLACE, unreadable, unreadable, MPI_INT, blocks, (int[]){1, 1}, (int[]){0, 1}, MPI_INT, MPI_COMM_WORLD);
  assert(blocks[0] == 0 && blocks[1] == 1);
}

static void keep(void *left, void *right, int *count, MPI_Datatype *type) { (void)left, (void)right, (void)count, (void)type; }

static void an_item_from_the_variables_to_the_stack_is_too_long_to_copy(void) {
  int local = 0, class;
  MPI_Aint places[2];
  MPI_Datatype type;
  MPI_Op op;
  MPI_Get_address(text, places), MPI_Get_address(&local, places + 1);
  MPI_Type_create_hindexed_block(2, 1, places, MPI_INT, &type), MPI_Type_commit(&type);
  MPI_Op_create(keep, 1, &op);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Error_class(MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 1, type, op, MPI_COMM_WORLD), &class);
  assert(class == MPI_ERR_NO_MEM);
}

int main(void) {
  int rank;
  MPI_Init(NULL, NULL), MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  a_read_is_under_way_as_openshmem_starts(rank ? "one" : "zero");
  in_place_the_arrays_of_the_sends_are_not_read(rank);
  an_item_from_the_variables_to_the_stack_is_too_long_to_copy();
  return MPI_Finalize();
}
