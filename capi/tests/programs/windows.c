/* One-sided communication: each kind of window, in each kind of epoch. */
#include "common.h"

enum { LEN = 60000, PART = LEN / 6 };
enum { CREATED, ALLOCATED, DYNAMIC, SHARED };
static MPI_Win win;
static int *mine, unit;
static MPI_Aint bases[3];

static MPI_Aint at(int target, int index) { return bases[target] + (MPI_Aint)index * unit; }

static void open_epoch(int kind) {
  MPI_Group world, others;
  MPI_Comm_group(WORLD, &world);
  MPI_Group_excl(world, 1, &rank, &others);
  if (kind == 0) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
  if (kind == 1) MPI_Win_post(others, 0, win), MPI_Win_start(others, 0, win);
  if (kind == 2) MPI_Barrier(WORLD), MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win), MPI_Win_lock(MPI_LOCK_SHARED, previous, 0, win);
  if (kind == 3) MPI_Barrier(WORLD), MPI_Win_lock_all(0, win);
}

static void close_epoch(int kind) {
  if (kind == 0) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
  if (kind == 1) MPI_Win_complete(win);
  for (int done = kind != 1; !done;) MPI_Win_test(win, &done);
  if (kind == 2) MPI_Win_unlock(next, win), MPI_Win_unlock(previous, win);
  if (kind == 3) MPI_Win_flush_local_all(win), MPI_Win_flush_all(win), MPI_Win_unlock_all(win);
  MPI_Barrier(WORLD);
}

static void accesses(int kind) {
  MPI_Datatype strided;
  int *out = numbers(LEN, kind), *in = numbers(LEN, 9), len = kind % 2 ? 5 : PART / 2;
  MPI_Type_vector(len, 1, 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  open_epoch(kind);
  MPI_Put(out, len, MPI_INT, next, at(next, 0), 1, strided, win);
  MPI_Put_c(out, 1, strided, previous, at(previous, PART), len, MPI_INT, win);
  MPI_Put(out, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
  MPI_Get(in, 1, strided, next, at(next, 2 * PART), 1, strided, win);
  MPI_Get(in + PART, PART, MPI_INT, previous, at(previous, 2 * PART), PART, MPI_INT, win);
  for (int i = 0; i < 2; i++) {
    int target = i ? next : previous;
    MPI_Accumulate(out, len, MPI_INT, target, at(target, 3 * PART), 1, strided, MPI_SUM, win);
    MPI_Accumulate(out, len / 2, MPI_2INT, target, at(target, 4 * PART + 1), len / 2, MPI_2INT, MPI_MAXLOC, win);
    for (int j = 0; j < 40; j++) MPI_Accumulate(out + j, 1, MPI_INT, target, at(target, 3 * PART + j % 3), 1, MPI_INT, MPI_SUM, win);
  }
  MPI_Accumulate(out + 1, len, MPI_INT, next, at(next, 5 * PART), len, MPI_INT, MPI_REPLACE, win);
  MPI_Get_accumulate(NULL, 0, MPI_INT, in + 2 * PART, len, MPI_INT, next, at(next, 5 * PART), len, MPI_INT, MPI_NO_OP, win);
  close_epoch(kind);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
  SAY_BYTES(mine, LEN * sizeof *mine);
  MPI_Win_unlock(rank, win);
  SAY_BYTES(in, LEN * sizeof *in);
  free(out), free(in);
}

static void atomics(void) {
  int value, old, tickets = 0, zeros[8] = {0};
  double complex_sum[2], one[2] = {1, 0.5};
  MPI_Request request;
  MPI_Barrier(WORLD);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
  memcpy(mine, zeros, sizeof zeros);
  MPI_Win_unlock(rank, win);
  MPI_Barrier(WORLD);
  for (int round = 0; round < 10; round++) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Rget(&value, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    value++;
    MPI_Put(&value, 1, MPI_INT, 0, at(0, 0), 1, MPI_INT, win);
    MPI_Win_unlock(0, win);
  }
  MPI_Barrier(WORLD);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
  for (int round = 0; round < 10; round++) {
    MPI_Fetch_and_op(&(int){1}, &old, MPI_INT, 0, at(0, 1), MPI_SUM, win);
    MPI_Accumulate(one, 1, MPI_C_DOUBLE_COMPLEX, 0, at(0, 4), 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM, win);
    MPI_Win_flush(0, win);
    tickets += old;
    for (old = 0, value = -1; old != value;) {
      int new = (value = old) + 2;
      MPI_Compare_and_swap(&new, &value, &old, MPI_INT, 0, at(0, 2), win);
      MPI_Win_flush_local(0, win);
    }
  }
  MPI_Win_flush(0, win);
  MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_INT, MPI_SUM, WORLD);
  MPI_Win_sync(win);
  memcpy(complex_sum, mine + 4, sizeof complex_sum);
  CHECK(tickets == 30 * 29 / 2 && (rank > 0 || (mine[0] == 30 && mine[2] == 60 && complex_sum[1] == 15)));
  MPI_Win_unlock_all(win);
}

static void mistakes(int flavor) {
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  REFUSED(MPI_Put(&rank, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
  REFUSED(MPI_Win_unlock(next, win), MPI_ERR_RMA_SYNC);
  REFUSED(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
  REFUSED(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, win), MPI_ERR_RANK);
  if (flavor != DYNAMIC) REFUSED(MPI_Win_attach(win, &unit, 4), MPI_ERR_RMA_FLAVOR);
}

static void shared(void) {
  MPI_Comm near;
  MPI_Aint bytes;
  int own, members, *first, *flavor, flag;
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &near);
  MPI_Comm_rank(near, &own), MPI_Comm_size(near, &members);
  MPI_Win_allocate_shared(3 * sizeof(int), sizeof(int), MPI_INFO_NULL, near, &mine, &win);
  MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
  MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavor, &flag);
  CHECK(bytes == 12 && unit == 4 && mine == first + 3 * own && *flavor == MPI_WIN_FLAVOR_SHARED);
  MPI_Win_fence(0, win);
  mine[1] = 100 + own;
  MPI_Win_fence(0, win);
  for (int other = 0; other < members; other++) CHECK(first[3 * other + 1] == 100 + other);
  MPI_Win_free(&win);
}

/* A put may cover two attached regions that touch. */
static void adjacent(void) {
  static int cells[4];
  MPI_Aint base;
  int got[3];
  MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
  MPI_Win_attach(win, cells, 6), MPI_Win_attach(win, (char *)cells + 6, 10), MPI_Get_address(cells, &base);
  MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
  MPI_Win_fence(0, win), MPI_Put((int[]){7, 65535, 9}, 3, MPI_INT, next, bases[next], 3, MPI_INT, win);
  MPI_Win_fence(0, win), MPI_Accumulate((int[]){1, 1, 1}, 3, MPI_INT, next, bases[next], 3, MPI_INT, MPI_SUM, win);
  MPI_Win_fence(0, win), MPI_Get(got, 3, MPI_INT, next, bases[next], 3, MPI_INT, win), MPI_Win_fence(0, win);
  CHECK(got[0] == 8 && got[1] == 65536 && got[2] == 10 && !memcmp(got, cells, sizeof got) && cells[3] == 0);
  MPI_Win_detach(win, cells), MPI_Win_detach(win, (char *)cells + 6), MPI_Win_free(&win);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  for (int flavor = CREATED; flavor < SHARED; flavor++) {
    int *initial = numbers(LEN, 3), flag, *given_unit;
    MPI_Aint base = 0, *bytes;
    mine = initial, unit = flavor == DYNAMIC ? sizeof(int) : 1;
    if (flavor == CREATED) MPI_Win_create(mine, LEN * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &win);
    if (flavor == ALLOCATED) MPI_Win_allocate(LEN * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &mine, &win);
    if (flavor == ALLOCATED) memcpy(mine, initial, LEN * sizeof(int));
    if (flavor == DYNAMIC) MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win), MPI_Win_attach(win, mine, LEN * sizeof(int));
    if (flavor == DYNAMIC) MPI_Get_address(mine, &base);
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &flag);
    MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &given_unit, &flag);
    SAY("%ld bytes in units of %d", (long)*bytes, *given_unit);
    mistakes(flavor);
    for (int kind = 0; kind < 4; kind++) accesses(kind);
    atomics();
    if (flavor == DYNAMIC) MPI_Win_detach(win, mine);
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);
  }
  shared(), adjacent();
  return end();
}
