/* Every collective, blocking or not, in place or not, on dense and strided data, and within or between groups. */
#include "common.h"
#include <complex.h>

/* What one call is made with. */
static MPI_Comm comm;
static MPI_Datatype type;
static int me, members, peers, is_inter, is_immediate, len, *out, *in;
static size_t room;
static MPI_Request request;

#define RUN(Blocking, Immediate, ...) do { \
    in = numbers(room, 5); \
    if (is_immediate) MPI_##Immediate(__VA_ARGS__, comm, &request), MPI_Wait(&request, MPI_STATUS_IGNORE); \
    else MPI_##Blocking(__VA_ARGS__, comm); \
    SAY(#Blocking " %016llx", is_undefined ? 0 : digest(in, room * sizeof *in)); \
    free(in); \
  } while (0)

/* Composes affine maps modulo a prime, each packed into one int. It does not commute. */
static void compose(void *lefts, void *rights, int *count, MPI_Datatype *of) {
  MPI_Aint lb, extent;
  MPI_Type_get_extent(*of, &lb, &extent);
  for (long at = 0; at < *count * extent / 4; at += extent / 4) {
    int left = ((int *)lefts)[at], *right = (int *)rights + at;
    *right = (left % 17 * (*right % 17)) % 17 + 17 * ((left / 17 * (*right % 17) + *right / 17) % 17);
  }
}

static void all_of_them(int root, int in_place, MPI_Op op) {
  int counts[8], starts[8], theirs[8], bytes[8], shares[8], is_undefined = 0;
  int is_root = is_inter ? root == MPI_ROOT : root == me, own = len * (me % 3);
  MPI_Datatype types[8];
  for (int peer = 0; peer < peers; peer++) {
    counts[peer] = len * (peer % 3), theirs[peer] = len * ((peer + me) % 3);
    starts[peer] = (peers - 1 - peer) * (2 * len + 1), bytes[peer] = 8 * starts[peer], types[peer] = type;
  }
  for (int member = 0; member < members; member++) shares[member] = is_inter ? len * peers : len * (member % 2);
  const void *mine = in_place ? MPI_IN_PLACE : out, *rooted = is_root ? mine : out;
  /* MPICH's immediate broadcast between groups can give other data than its blocking one. */
  int was_immediate = is_immediate;
  is_immediate &= !is_inter;
  RUN(Bcast, Ibcast, in, len, type, root);
  is_immediate = was_immediate;
  RUN(Gather, Igather, rooted, len, MPI_INT, in, len, type, root);
  RUN(Gatherv, Igatherv, rooted, own, type, in, counts, starts, type, root);
  RUN(Scatter, Iscatter, out, len, type, in_place && is_root ? MPI_IN_PLACE : in, len, MPI_INT, root);
  RUN(Scatterv, Iscatterv, out, counts, starts, type, in_place && is_root ? MPI_IN_PLACE : in, own, type, root);
  RUN(Allgather, Iallgather, mine, len, type, in, len, type);
  RUN(Allgatherv, Iallgatherv, mine, own, MPI_INT, in, counts, starts, type);
  RUN(Alltoall, Ialltoall, mine, len, type, in, len, type);
  RUN(Alltoallv, Ialltoallv, mine, theirs, starts, type, in, theirs, starts, type);
  RUN(Alltoallw, Ialltoallw, mine, theirs, bytes, types, in, theirs, bytes, types);
  RUN(Reduce, Ireduce, rooted, in, len, type, op, root);
  RUN(Allreduce_c, Iallreduce_c, mine, in, len, type, op);
  is_undefined = in_place;
  RUN(Reduce_scatter, Ireduce_scatter, mine, in, shares, type, op);
  RUN(Reduce_scatter_block, Ireduce_scatter_block, mine, in, is_inter ? len * peers : len, type, op);
  if (is_inter) return;
  is_undefined = 0;
  RUN(Scan, Iscan, mine, in, len, type, op);
  is_undefined = me == 0;
  RUN(Exscan, Iexscan, mine, in, len, type, op);
  if (!in_place) return;
  in = numbers(room, 6);
  MPI_Reduce_scatter_block(MPI_IN_PLACE, in, len, type, op, comm);
  SAY_BYTES(in, len * sizeof *in);
  free(in);
}

static void sweep(MPI_Comm on, int first_root, int second_root) {
  MPI_Datatype spaced;
  MPI_Op ordered;
  comm = on;
  MPI_Comm_rank(comm, &me);
  MPI_Comm_size(comm, &members);
  MPI_Comm_test_inter(comm, &is_inter);
  (is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &peers);
  MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
  MPI_Type_commit(&spaced);
  MPI_Op_create(compose, 0, &ordered);
  for (int form = 0; form < 8; form++) {
    is_immediate = form & 1, type = form & 2 ? spaced : MPI_INT;
    for (len = form == 0 ? 0 : 3; len < 10000; len = len * 3000 + 1) {
      room = 2 * (size_t)(members * peers + 2 * peers) * (len + 1), out = numbers(room, 4);
      all_of_them(form % 3 ? first_root : second_root, form & 4 && !is_inter, form & 2 ? ordered : MPI_SUM);
      free(out);
    }
  }
  MPI_Barrier(comm);
  MPI_Op_free(&ordered);
  MPI_Type_free(&spaced);
}

#define REDUCE(C, type, op, value, ...) do { \
    C mine = value, all; \
    MPI_Allreduce(&mine, &all, 1, type, op, WORLD); \
    SAY(__VA_ARGS__); \
  } while (0)
#define INTEGER(C, type) for (int i = 0; i < 10; i++) REDUCE(C, type, ops[i], (C)(rank * 5 % 7 - 2), #type " %lld", (long long)all)
#define REAL(C, type) for (int i = 0; i < 4; i++) REDUCE(C, type, ops[i], (C)rank * 1.5 - 2, #type " %Lg", (long double)all)
#define COMPLEX(C, type) for (int i = 0; i < 2; i++) REDUCE(C, type, ops[i], rank + 2 * I, #type " %Lg %Lg", creall(all), cimagl(all))
#define PAIR(C, type) for (int i = 0; i < 2; i++) { \
    struct { C value; int place; } mine[2] = {{rank % 3, 9 - rank}, {-rank, rank}}, all[2]; \
    MPI_Allreduce(mine, all, 2, type, i ? MPI_MINLOC : MPI_MAXLOC, WORLD); \
    SAY(#type " %d %d %d %d", (int)all[0].value, all[0].place, (int)all[1].value, all[1].place); \
  }

static void operations(void) {
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};
  INTEGER(signed char, MPI_SIGNED_CHAR); INTEGER(unsigned char, MPI_UNSIGNED_CHAR); INTEGER(short, MPI_SHORT);
  INTEGER(uint16_t, MPI_UINT16_T); INTEGER(int, MPI_INT); INTEGER(unsigned, MPI_UNSIGNED); INTEGER(long, MPI_LONG);
  INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG);
  REAL(float, MPI_FLOAT); REAL(double, MPI_DOUBLE); REAL(long double, MPI_LONG_DOUBLE);
  COMPLEX(float complex, MPI_C_FLOAT_COMPLEX); COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX);
  COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX);
  PAIR(float, MPI_FLOAT_INT) PAIR(double, MPI_DOUBLE_INT) PAIR(long, MPI_LONG_INT) PAIR(int, MPI_2INT)
  PAIR(short, MPI_SHORT_INT) PAIR(long double, MPI_LONG_DOUBLE_INT)
  REDUCE(_Bool, MPI_C_BOOL, MPI_LXOR, rank > 0, "%d", all);
  int *left = numbers(9, 1), *right = numbers(9, 2), commutes;
  MPI_Op ordered;
  MPI_Op_create(compose, 0, &ordered);
  MPI_Op_commutative(ordered, &commutes);
  MPI_Reduce_local(left, right, 9, MPI_INT, ordered);
  CHECK(!commutes);
  SAY_BYTES(right, 9 * sizeof *right);

  /* Rank 0 must run its operation while it waits for something else. */
  MPI_Iallreduce(MPI_IN_PLACE, left, 9, MPI_INT, ordered, WORLD, &request);
  if (rank > 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  SAY_BYTES(left, 9 * sizeof *left);
}

int main(void) {
  MPI_Comm half, inter;
  begin(MPI_THREAD_SINGLE);
  operations();
  sweep(WORLD, 0, size - 1);
  MPI_Comm_split(WORLD, rank % 2, -rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, size - 1 - (size - 1 - rank + 1) % 2, 3, &inter);
  MPI_Comm_rank(half, &me);
  int last = size / 2 - 1;
  sweep(inter, rank % 2 ? 0 : me == 0 ? MPI_ROOT : MPI_PROC_NULL, rank % 2 == 0 ? last : me == last ? MPI_ROOT : MPI_PROC_NULL);
  return end();
}
