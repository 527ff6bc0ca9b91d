/* The body of counts.c and large_counts.c, for three ranks. F gives a function's name in one of its two forms. */
enum { LEN = 16 };
static int out[LEN], in[LEN];
static MPI_Request request;
static MPI_Status status;

/* Checks that a call has succeeded and that `in` starts with these numbers, followed by one that is untouched. */
#define GIVES(call, ...) (OK(call), CHECK(has(COUNT(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})))
#define WAITED(call) (OK(call), MPI_Wait(&request, &status))

static int has(int len, const int *expected) {
  int is_equal = memcmp(in, expected, len * sizeof *in) == 0 && in[len] == -1;
  memset(in, -1, sizeof in);
  return is_equal;
}

static void point_to_point(void) {
  int (*const sends[])(const void *, Count, MPI_Datatype, int, int, MPI_Comm) = {F(Send), F(Ssend), F(Bsend), F(Rsend)};
  int (*const starts[])(const void *, Count, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
      F(Isend), F(Issend), F(Ibsend), F(Irsend), F(Send_init), F(Ssend_init), F(Bsend_init), F(Rsend_init)};
  static char buffer[4096];
  const int from = 100 * previous;
  MPI_Request receive;
  MPI_Message message;
  Count count;
  void *detached;
  OK(F(Buffer_attach)(buffer, sizeof buffer));
  OK(F(Recv_init)(in, LEN, MPI_INT, previous, 0, WORLD, &receive));
  for (int form = 0; form < 12; form++) {
    MPI_Start(&receive), MPI_Barrier(WORLD);
    OK(form < 4 ? sends[form](out + form, 2, MPI_INT, next, 0, WORLD) : starts[form - 4](out + form, 2, MPI_INT, next, 0, WORLD, &request));
    if (form >= 8) MPI_Start(&request);
    if (form >= 4) OK(MPI_Wait(&request, &status));
    if (form >= 8) MPI_Request_free(&request);
    GIVES(MPI_Wait(&receive, &status), from + form, from + form + 1);
  }
  MPI_Request_free(&receive);
  for (int tag = 0; tag < 4; tag++) F(Bsend)(out + tag, 1, MPI_INT, next, tag, WORLD);
  GIVES(F(Recv)(in, LEN, MPI_INT, previous, 0, WORLD, &status), from);
  GIVES(WAITED(F(Irecv)(in, LEN, MPI_INT, previous, 1, WORLD, &request)), from + 1);
  MPI_Mprobe(previous, 2, WORLD, &message, &status);
  GIVES(F(Mrecv)(in, LEN, MPI_INT, &message, &status), from + 2);
  MPI_Mprobe(previous, 3, WORLD, &message, &status);
  GIVES(WAITED(F(Imrecv)(in, LEN, MPI_INT, &message, &request)), from + 3);
  OK(F(Buffer_detach)(&detached, &count));
  CHECK(detached == buffer && count == sizeof buffer);
  in[0] = rank;
  GIVES(F(Sendrecv_replace)(in, 1, MPI_INT, next, 0, previous, 0, WORLD, &status), previous);
  GIVES(F(Sendrecv)(out, 3, MPI_INT, next, 0, in, LEN, MPI_INT, previous, 0, WORLD, &status), from, from + 1, from + 2);
  CHECK(F(Get_count)(&status, MPI_INT, &count) == MPI_SUCCESS && count == 3);
  OK(F(Status_set_elements)(&status, MPI_INT, 5));
  CHECK(F(Get_elements)(&status, MPI_INT, &count) == MPI_SUCCESS && count == 5);
}

/* Runs a collective in its blocking and its immediate form, and twice in its persistent form. */
#define FORMS(blocking, immediate, arguments, ...) \
  (GIVES(F(blocking)(SPREAD arguments, WORLD), __VA_ARGS__), GIVES(WAITED(F(immediate)(SPREAD arguments, WORLD, &request)), __VA_ARGS__), \
   OK(F(blocking##_init)(SPREAD arguments, WORLD, MPI_INFO_NULL, &request)), GIVES(WAITED(MPI_Start(&request)), __VA_ARGS__), \
   in[0] = #blocking[0] == 'B' ? rank : -1, GIVES(WAITED(MPI_Start(&request)), __VA_ARGS__), MPI_Request_free(&request))
#define SPREAD(...) __VA_ARGS__
#define AT(root, value) (rank == (root) ? (value) : -1)

static void collectives(void) {
  const Count ones[] = {1, 1, 1}, uneven[] = {1, 0, 2};
  const Displacement reversed[] = {2, 1, 0}, bytes[] = {8, 4, 0}, gaps[] = {3, 0, 0};
  const MPI_Datatype ints[] = {MPI_INT, MPI_INT, MPI_INT};
  FORMS(Bcast, Ibcast, ((in[0] = rank, in), 1, MPI_INT, 2), 2);
  FORMS(Gather, Igather, (out, 1, MPI_INT, in, 1, MPI_INT, 1), AT(1, 0), AT(1, 100), AT(1, 200));
  FORMS(Gatherv, Igatherv, (out, uneven[rank], MPI_INT, in, uneven, gaps, MPI_INT, 1), AT(1, 200), AT(1, 201), -1, AT(1, 0));
  FORMS(Scatter, Iscatter, (out, 2, MPI_INT, in, 2, MPI_INT, 1), 100 + 2 * rank, 101 + 2 * rank);
  FORMS(Scatterv, Iscatterv, (out, ones, reversed, MPI_INT, in, 1, MPI_INT, 2), 202 - rank);
  FORMS(Allgather, Iallgather, (out, 1, MPI_INT, in, 1, MPI_INT), 0, 100, 200);
  FORMS(Allgatherv, Iallgatherv, (out, uneven[rank], MPI_INT, in, uneven, gaps, MPI_INT), 200, 201, -1, 0);
  FORMS(Alltoall, Ialltoall, (out, 1, MPI_INT, in, 1, MPI_INT), rank, 100 + rank, 200 + rank);
  FORMS(Alltoallv, Ialltoallv, (out, ones, reversed, MPI_INT, in, ones, reversed, MPI_INT), 202 - rank, 102 - rank, 2 - rank);
  FORMS(Alltoallw, Ialltoallw, (out, ones, bytes, ints, in, ones, bytes, ints), 202 - rank, 102 - rank, 2 - rank);
  FORMS(Reduce, Ireduce, (out, in, 2, MPI_INT, MPI_SUM, 2), AT(2, 300), AT(2, 303));
  FORMS(Allreduce, Iallreduce, (out, in, 2, MPI_INT, MPI_MAX), 200, 201);
  FORMS(Scan, Iscan, (out, in, 1, MPI_INT, MPI_SUM), 50 * rank * (rank + 1));
  FORMS(Exscan, Iexscan, (out + 1, rank ? in : in + 9, 1, MPI_INT, MPI_SUM), rank ? 101 * rank - 100 : -1);
  FORMS(Reduce_scatter, Ireduce_scatter, (out, in, ones, MPI_INT, MPI_SUM), 300 + 3 * rank);
  FORMS(Reduce_scatter_block, Ireduce_scatter_block, (out, in, 2, MPI_INT, MPI_MIN), 2 * rank, 2 * rank + 1);
  GIVES(F(Reduce_local)(out, in, 1, MPI_INT, MPI_SUM), 100 * rank - 1);
}

/* Checks a new datatype by the indices of the integers that it picks, and by its extent in integers. */
#define PICKS(call, extent, ...) (OK(call), pack(type, extent), GIVES(MPI_Type_free(&type), __VA_ARGS__))

static void pack(MPI_Datatype type, int expected_extent) {
  int indices[LEN];
  char packed[256];
  Count room, bytes, written = 0, read = 0;
  Address lower, extent, true_lower, true_extent;
  for (int at = 0; at < LEN; at++) indices[at] = at;
  type = committed(type);
  OK(F(Type_size)(type, &bytes)), OK(F(Pack_size)(1, type, WORLD, &room));
  OK(F(Pack)(indices, 1, type, packed, sizeof packed, &written, WORLD));
  OK(F(Unpack)(packed, written, &read, in, bytes / 4, MPI_INT, WORLD));
  OK(F(Type_get_extent)(type, &lower, &extent)), OK(F(Type_get_true_extent)(type, &true_lower, &true_extent));
  Address external, packed_to = 0, unpacked_to = 0;
  int again[LEN];
  OK(F(Pack_external_size)("external32", 1, type, &external));
  OK(F(Pack_external)("external32", indices, 1, type, packed, sizeof packed, &packed_to));
  OK(F(Unpack_external)("external32", packed, packed_to, &unpacked_to, again, bytes / 4, MPI_INT));
  CHECK(external == bytes && packed_to == bytes && unpacked_to == bytes && packed[3] == in[0] && !memcmp(again, in, bytes));
  CHECK(written <= room && read == written && extent == 4 * expected_extent && lower <= true_lower && true_extent >= bytes);
}

static void datatypes(void) {
  const Count lens[] = {2, 1}, starts[] = {3, 1}, sizes[] = {3, 4};
  const Address offsets[] = {12, 4};
  const int cyclic[] = {MPI_DISTRIBUTE_CYCLIC}, darg[] = {MPI_DISTRIBUTE_DFLT_DARG};
  MPI_Datatype type;
  PICKS(F(Type_contiguous)(2, MPI_INT, &type), 2, 0, 1);
  PICKS(F(Type_vector)(2, 2, 3, MPI_INT, &type), 5, 0, 1, 3, 4);
  PICKS(F(Type_create_hvector)(2, 1, 8, MPI_INT, &type), 3, 0, 2);
  PICKS(F(Type_indexed)(2, lens, starts, MPI_INT, &type), 4, 3, 4, 1);
  PICKS(F(Type_create_hindexed)(2, lens, offsets, MPI_INT, &type), 4, 3, 4, 1);
  PICKS(F(Type_create_indexed_block)(2, 2, starts, MPI_INT, &type), 4, 3, 4, 1, 2);
  PICKS(F(Type_create_hindexed_block)(2, 1, offsets, MPI_INT, &type), 3, 3, 1);
  PICKS(F(Type_create_struct)(2, lens, offsets, (MPI_Datatype[]){MPI_INT, MPI_INT}, &type), 4, 3, 4, 1);
  PICKS(F(Type_create_resized)(MPI_INT, -4, 28, &type), 7, 0);
  PICKS(F(Type_create_subarray)(2, sizes, lens, (Count[]){1, 2}, MPI_ORDER_C, MPI_INT, &type), 12, 6, 10);
  PICKS(F(Type_create_darray)(3, rank, 1, (Count[]){6}, cyclic, darg, &size, MPI_ORDER_C, MPI_INT, &type), 6, rank, rank + 3);
}

static void windows(void) {
  int cells[8] = {0}, *allocated, *found;
  const int from = 100 * previous, own = 100 * rank;
  MPI_Aint bytes;
  Displacement unit;
  MPI_Win win;
  OK(F(Win_create)(cells, sizeof cells, 4, MPI_INFO_NULL, WORLD, &win));
  MPI_Win_lock_all(0, win);
  OK(F(Put)(out + 1, 1, MPI_INT, next, 0, 1, MPI_INT, win));
  OK(WAITED(F(Rput)(out + 2, 1, MPI_INT, next, 1, 1, MPI_INT, win, &request)));
  OK(F(Accumulate)(out + 3, 1, MPI_INT, next, 2, 1, MPI_INT, MPI_SUM, win));
  OK(WAITED(F(Raccumulate)(out + 4, 1, MPI_INT, next, 2, 1, MPI_INT, MPI_SUM, win, &request)));
  MPI_Win_flush(next, win);
  GIVES((OK(F(Get)(in, 2, MPI_INT, next, 0, 2, MPI_INT, win)), MPI_Win_flush(next, win)), own + 1, own + 2);
  GIVES(WAITED(F(Rget)(in, 1, MPI_INT, next, 2, 1, MPI_INT, win, &request)), 2 * own + 7);
  OK(F(Get_accumulate)(out + 5, 1, MPI_INT, in, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_REPLACE, win));
  GIVES(MPI_Win_flush(next, win), own + 1);
  GIVES(WAITED(F(Rget_accumulate)(out, 1, MPI_INT, in, 1, MPI_INT, next, 1, 1, MPI_INT, MPI_SUM, win, &request)), own + 2);
  MPI_Win_unlock_all(win), MPI_Win_free(&win);
  CHECK(cells[0] == from + 5 && cells[1] == 2 * from + 2 && cells[2] == 2 * from + 7);
  OK(F(Win_allocate)(8, 4, MPI_INFO_NULL, WORLD, &allocated, &win));
  allocated[1] = rank, MPI_Win_fence(0, win), MPI_Get(in, 1, MPI_INT, next, 1, 1, MPI_INT, win);
  GIVES(MPI_Win_fence(0, win), next);
  MPI_Win_free(&win);
  OK(F(Win_allocate_shared)(12, 4, MPI_INFO_NULL, MPI_COMM_SELF, &allocated, &win));
  OK(F(Win_shared_query)(win, 0, &bytes, &unit, &found));
  CHECK(bytes == 12 && unit == 4 && found == allocated);
  MPI_Win_free(&win);
}

/* Each way to write adds a row of one integer from every rank. Each way to read then takes a row that another has written. */
static void files(void) {
  MPI_File file;
  MPI_Datatype column;
  Address extent;
  const int own = 100 * rank;
  MPI_File_open(WORLD, "answers.rows", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  MPI_Type_create_resized(MPI_INT, 0, 12, &column);
  CHECK(F(File_get_type_extent)(file, MPI_DOUBLE, &extent) == MPI_SUCCESS && extent == 8);
  MPI_File_set_view(file, 4 * rank, MPI_INT, committed(column), "native", MPI_INFO_NULL);
  OK(F(File_write)(file, out, 1, MPI_INT, &status));
  OK(F(File_write_all)(file, out + 1, 1, MPI_INT, &status));
  OK(WAITED(F(File_iwrite)(file, out + 2, 1, MPI_INT, &request)));
  OK(WAITED(F(File_iwrite_all)(file, out + 3, 1, MPI_INT, &request)));
  OK(F(File_write_all_begin)(file, out + 4, 1, MPI_INT)), OK(MPI_File_write_all_end(file, out + 4, &status));
  OK(F(File_write_at)(file, 5, out + 5, 1, MPI_INT, &status));
  OK(F(File_write_at_all)(file, 6, out + 6, 1, MPI_INT, &status));
  OK(WAITED(F(File_iwrite_at)(file, 7, out + 7, 1, MPI_INT, &request)));
  OK(WAITED(F(File_iwrite_at_all)(file, 8, out + 8, 1, MPI_INT, &request)));
  OK(F(File_write_at_all_begin)(file, 9, out + 9, 1, MPI_INT)), OK(MPI_File_write_at_all_end(file, out + 9, &status));
  MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file), MPI_File_seek(file, 5, MPI_SEEK_SET);
  GIVES(F(File_read)(file, in, 1, MPI_INT, &status), own + 5);
  GIVES(F(File_read_all)(file, in, 1, MPI_INT, &status), own + 6);
  GIVES(WAITED(F(File_iread)(file, in, 1, MPI_INT, &request)), own + 7);
  GIVES(WAITED(F(File_iread_all)(file, in, 1, MPI_INT, &request)), own + 8);
  GIVES((OK(F(File_read_all_begin)(file, in, 1, MPI_INT)), MPI_File_read_all_end(file, in, &status)), own + 9);
  GIVES(F(File_read_at)(file, 0, in, 1, MPI_INT, &status), own);
  GIVES(F(File_read_at_all)(file, 1, in, 1, MPI_INT, &status), own + 1);
  GIVES(WAITED(F(File_iread_at)(file, 2, in, 1, MPI_INT, &request)), own + 2);
  GIVES(WAITED(F(File_iread_at_all)(file, 3, in, 1, MPI_INT, &request)), own + 3);
  GIVES((OK(F(File_read_at_all_begin)(file, 4, in, 1, MPI_INT)), MPI_File_read_at_all_end(file, in, &status)), own + 4);

  MPI_File_set_view(file, 120, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
  OK(F(File_write_ordered)(file, out, 1, MPI_INT, &status));
  OK(F(File_write_ordered_begin)(file, out + 1, 1, MPI_INT)), OK(MPI_File_write_ordered_end(file, out + 1, &status));
  MPI_Barrier(WORLD), OK(F(File_write_shared)(file, (int[]){41}, 1, MPI_INT, &status));
  MPI_Barrier(WORLD), OK(WAITED(F(File_iwrite_shared)(file, (int[]){42}, 1, MPI_INT, &request)));
  MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file), MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
  GIVES((OK(F(File_read_ordered_begin)(file, in, 1, MPI_INT)), MPI_File_read_ordered_end(file, in, &status)), own);
  GIVES(F(File_read_ordered)(file, in, 1, MPI_INT, &status), own + 1);
  MPI_Barrier(WORLD), GIVES(F(File_read_shared)(file, in, 1, MPI_INT, &status), 41);
  MPI_Barrier(WORLD), GIVES(WAITED(F(File_iread_shared)(file, in, 1, MPI_INT, &request)), 42);
  OK(MPI_File_close(&file));
}

/* A communicator's buffer comes before its session's. */
static void buffers(void) {
  static char room[2][8 * MPI_BSEND_OVERHEAD];
  MPI_Session session;
  MPI_Group group;
  MPI_Comm comm;
  Count bytes;
  void *detached;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "buffers", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm), MPI_Group_free(&group);
  OK(F(Session_attach_buffer)(session, room[0], sizeof room[0])), OK(F(Bsend)(out, 1, MPI_INT, next, 0, comm));
  OK(F(Comm_attach_buffer)(comm, room[1], sizeof room[1])), OK(F(Bsend)(out + 1, 1, MPI_INT, next, 0, comm));
  for (int at = 0; at < 2; at++) GIVES(F(Recv)(in, LEN, MPI_INT, previous, 0, comm, &status), 100 * previous + at);
  OK(F(Comm_detach_buffer)(comm, &detached, &bytes)), CHECK(detached == room[1] && bytes == sizeof room[1]);
  OK(F(Session_detach_buffer)(session, &detached, &bytes)), CHECK(detached == room[0] && bytes == sizeof room[0]);
  MPI_Comm_free(&comm), MPI_Session_finalize(&session);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  for (int at = 0; at < LEN; at++) out[at] = 100 * rank + at, in[at] = -1;
  point_to_point(), collectives(), datatypes(), windows(), files(), buffers();
  return end();
}
