/* Groups, communicators, attributes, topologies and info objects. */
#include "common.h"

static MPI_Group everyone;

static void say_group(MPI_Group group) {
  int members, own, ranks[9] = {0, 1, 2, 3, 4, 5, 6, 7}, in_world[9] = {0};
  MPI_Group_size(group, &members);
  MPI_Group_rank(group, &own);
  ranks[members] = MPI_PROC_NULL;
  MPI_Group_translate_ranks(group, members + 1, ranks, everyone, in_world);
  SAY("%d of %d: %d %d %d %d %d %d", own, members, in_world[0], in_world[1], in_world[2], in_world[3], in_world[4], in_world[5]);
}

/* Describes it, uses it and frees it. */
static void say_comm(MPI_Comm comm) {
  MPI_Group group;
  int is_inter, relation, sum;
  if (comm == MPI_COMM_NULL) {
    SAY("null");
    return;
  }
  MPI_Comm_test_inter(comm, &is_inter);
  MPI_Comm_compare(comm, WORLD, &relation);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
  SAY("inter %d, relation %d, sum %d", is_inter, relation, sum);
  MPI_Comm_group(comm, &group);
  say_group(group);
  if (is_inter) MPI_Comm_remote_group(comm, &group), say_group(group);
  MPI_Comm_free(&comm);
  CHECK(comm == MPI_COMM_NULL);
}

static void groups(void) {
  MPI_Group made[8];
  MPI_Comm comm;
  int relation;
  MPI_Group_incl(everyone, 3, (int[]){3, 0, 2}, &made[0]);
  MPI_Group_excl(everyone, 2, (int[]){2, 1}, &made[1]);
  MPI_Group_range_incl(everyone, 2, (int[][3]){{4, 0, -2}, {1, 3, 2}}, &made[2]);
  MPI_Group_range_excl(everyone, 1, (int[][3]){{1, 4, 3}}, &made[3]);
  MPI_Group_union(made[0], made[1], &made[4]);
  MPI_Group_intersection(made[2], made[0], &made[5]);
  MPI_Group_difference(made[2], made[1], &made[6]);
  MPI_Group_difference(made[0], everyone, &made[7]);
  CHECK(made[7] == MPI_GROUP_EMPTY);
  for (int i = 0; i < COUNT(made); i++) {
    say_group(made[i]);
    for (int j = 0; j < COUNT(made); j++) MPI_Group_compare(made[i], made[j], &relation), SAY("%d", relation);
    MPI_Comm_create(WORLD, made[i], &comm), say_comm(comm);
    MPI_Comm_create_group(WORLD, made[i], i, &comm), say_comm(comm);
  }
  for (int i = 0; i < COUNT(made); i++) MPI_Group_free(&made[i]);
}

static void communicators(void) {
  MPI_Comm comm, half, inter;
  MPI_Group group, first;
  MPI_Request request;
  MPI_Status status;
  int got, own;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Isend(&rank, 1, MPI_INT, next, 0, comm, &request);
  MPI_Sendrecv(&size, 1, MPI_INT, next, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
  CHECK(got == size);
  MPI_Recv(&got, 1, MPI_INT, previous, 0, comm, &status);
  MPI_Wait(&request, &status);
  say_comm(comm);
  MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : rank % 2, -rank, &comm), say_comm(comm);
  MPI_Comm_split_type(WORLD, MPI_UNDEFINED, 0, MPI_INFO_NULL, &comm), say_comm(comm);
  MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
  CHECK(MPI_Barrier(comm) == MPI_SUCCESS && MPI_Comm_free(&comm) == MPI_SUCCESS);

  MPI_Comm_split(WORLD, rank < 2, 0, &half);
  MPI_Intercomm_create(half, 1, rank == 1 || rank == 3 ? WORLD : MPI_COMM_NULL, rank < 2 ? 3 : 1, 7, &inter);
  MPI_Comm_rank(inter, &own);
  if (own < 2) {
    MPI_Sendrecv(&rank, 1, MPI_INT, 1 - own, 4, &got, 1, MPI_INT, MPI_ANY_SOURCE, 4, inter, &status);
    SAY("%d from %d", got, status.MPI_SOURCE);
  }
  MPI_Comm_dup(inter, &comm), say_comm(comm);
  MPI_Intercomm_merge(inter, rank < 2, &comm), say_comm(comm);
  MPI_Intercomm_merge(inter, rank >= 2, &comm), say_comm(comm);
  MPI_Comm_split(inter, rank == 4 ? 2 : rank > 0 && rank < 4, -rank, &comm), say_comm(comm);
  MPI_Comm_group(inter, &group);
  MPI_Group_incl(group, 2, (int[]){1, 0}, &first);
  MPI_Comm_create(inter, first, &comm), say_comm(comm);
  say_comm(inter);
}

static int doubled(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *flag) {
  int own;
  MPI_Comm_rank(comm, &own);
  *(intptr_t *)copy = 2 * (intptr_t)value, *flag = key != MPI_KEYVAL_INVALID && extra == &size;
  return MPI_SUCCESS;
}

static int deleted(MPI_Comm comm, int key, void *value, void *extra) {
  (void)comm, (void)key, (void)extra;
  SAY("deleted %ld", (long)(intptr_t)value);
  return MPI_SUCCESS;
}

static int at_finalize(MPI_Comm comm, int key, void *value, void *extra) {
  (void)comm, (void)key, (void)extra;
  MPI_Allreduce(&size, value, 1, MPI_INT, MPI_MAX, WORLD);
  return MPI_SUCCESS;
}

static void attributes(void) {
  MPI_Comm comm, copy;
  MPI_Datatype type, twin;
  char name[MPI_MAX_OBJECT_NAME];
  int keys[4], flag, *bound;
  intptr_t value = 0;
  MPI_Comm_create_keyval(doubled, deleted, &keys[0], &size);
  MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keys[1], NULL);
  MPI_Keyval_create(MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN, &keys[2], NULL);
  MPI_Comm_dup(WORLD, &comm);
  for (intptr_t i = 0; i < 6; i++) MPI_Comm_set_attr(comm, keys[i % 3], (void *)(10 + i));
  MPI_Comm_dup(comm, &copy);
  for (int i = 0; i < 3; i++) MPI_Attr_get(copy, keys[i], &value, &flag), SAY("%d %ld", flag, (long)value);
  MPI_Comm_delete_attr(copy, keys[0]);
  MPI_Comm_free_keyval(&keys[0]);
  MPI_Comm_set_name(comm, "named");
  for (int i = 0; i < 3; i++) MPI_Comm_get_name((MPI_Comm[]){comm, copy, WORLD}[i], name, &flag), SAY("%d %s", flag, name);
  MPI_Comm_free(&comm);
  MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &flag);
  CHECK(flag && *bound >= 32767 && keys[0] == MPI_KEYVAL_INVALID);
  MPI_Sendrecv_replace(&flag, 1, MPI_INT, next, *bound, previous, *bound, WORLD, MPI_STATUS_IGNORE);
  MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &keys[3], NULL);
  MPI_Type_contiguous(2, MPI_INT, &type);
  MPI_Type_set_attr(type, keys[3], (void *)5);
  MPI_Type_dup(type, &twin);
  MPI_Type_get_attr(twin, keys[3], &value, &flag);
  MPI_Type_get_name(MPI_UNSIGNED_LONG, name, &flag);
  SAY("%ld %s", (long)value, name);
}

static void topologies(void) {
  MPI_Comm comm, slice;
  int kind, from, to, dims[3], periods[3], place[3], index[4], edges[6];
  for (int nodes = 1; nodes <= 64; nodes++) {
    dims[0] = dims[2] = 0, dims[1] = nodes % 6 ? 0 : 3;
    MPI_Dims_create(nodes, 3, dims), SAY("%d: %d %d %d", nodes, dims[0], dims[1], dims[2]);
  }
  MPI_Cart_create(WORLD, 3, (int[]){2, 1, 2}, (int[]){0, 1, 1}, 0, &comm);
  if (comm != MPI_COMM_NULL) {
    MPI_Topo_test(comm, &kind);
    MPI_Cart_get(comm, 3, dims, periods, place);
    SAY("%d %016llx %016llx %016llx", kind, digest(dims, 12), digest(periods, 12), digest(place, 12));
    for (int i = 0; i < 9; i++) MPI_Cart_shift(comm, i / 3, i % 3 * 2 - 1, &from, &to), SAY("%d %d", from, to);
    MPI_Cart_rank(comm, (int[]){1, 5, -1}, &from);
    MPI_Cart_coords(comm, 2, 3, place), SAY("%d %d %d %d", from, place[0], place[1], place[2]);
    for (int kept = 1; kept < 8; kept++) {
      MPI_Cart_sub(comm, (int[]){kept & 1, kept & 2, kept & 4}, &slice);
      MPI_Cartdim_get(slice, &kind), SAY("%d axes", kind);
      say_comm(slice);
    }
  }
  CHECK((comm == MPI_COMM_NULL) == (rank == 4));
  MPI_Graph_create(WORLD, 4, (int[]){2, 3, 4, 6}, (int[]){1, 3, 0, 3, 0, 2}, 0, &comm);
  if (comm != MPI_COMM_NULL) {
    MPI_Comm_dup(comm, &slice);
    MPI_Topo_test(slice, &kind);
    MPI_Graphdims_get(slice, &from, &to);
    MPI_Graph_get(slice, 4, 6, index, edges);
    SAY("%d %d %d %016llx %016llx", kind, from, to, digest(index, sizeof index), digest(edges, sizeof edges));
    MPI_Graph_neighbors_count(slice, rank, &from);
    MPI_Graph_neighbors(slice, rank, 6, edges), SAY_BYTES(edges, from * sizeof *edges);
  }
  CHECK((comm == MPI_COMM_NULL) == (rank == 4));
  MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &rank, 1, &next, &next, MPI_INFO_NULL, 0, &comm);
  MPI_Topo_test(comm, &kind);
  MPI_Dist_graph_neighbors_count(comm, &from, &to, edges);
  MPI_Dist_graph_neighbors(comm, 1, edges + 1, edges + 2, 1, edges + 3, edges + 4);
  SAY("%d %d %d %016llx", kind, from, to, digest(edges, 5 * sizeof *edges));
  MPI_Topo_test(WORLD, &kind);
  MPI_Cart_map(WORLD, 2, (int[]){2, 2}, (int[]){0, 0}, &from);
  MPI_Graph_map(WORLD, 2, (int[]){1, 2}, (int[]){1, 0}, &to);
  SAY("%d %d %d", kind, from, to);
}

static void infos(void) {
  MPI_Info info, copy;
  char key[MPI_MAX_INFO_KEY], value[16] = "";
  int count, flag, len = 4;
  MPI_Info_create(&info);
  for (int i = 0; i < 4; i++) MPI_Info_set(info, (char *[]){"a", "bb", "c", "bb"}[i], &"something"[i]);
  MPI_Info_dup(info, &copy);
  MPI_Info_delete(copy, "a");
  MPI_Info_free(&info);
  MPI_Info_get_nkeys(copy, &count);
  MPI_Info_get_nthkey(copy, 0, key);
  MPI_Info_get_string(copy, key, &len, value, &flag), SAY("%d %s %d %s %d", count, key, len, value, flag);
  MPI_Info_get(copy, "c", 15, value, &flag);
  MPI_Info_get_valuelen(copy, "a", &len, &flag), SAY("%s %d", value, flag);
}

int main(void) {
  int key, largest = 0, flag;
  MPI_Initialized(&flag);
  begin(MPI_THREAD_FUNNELED);
  CHECK(!flag && size == 5);
  MPI_Comm_group(WORLD, &everyone);
  groups(), communicators(), attributes(), topologies(), infos();
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_finalize, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, &largest);
  end();
  MPI_Finalized(&flag);
  return !(flag && largest == size);
}
