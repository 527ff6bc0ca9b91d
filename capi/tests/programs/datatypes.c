/* Derived datatypes, drawn at random and nested: their bounds, their contents, and the bytes that they move. */
#include "common.h"

static uint64_t state = 88172645463325252u;
static int below(int limit) {
  state ^= state << 13, state ^= state >> 7, state ^= state << 17;
  return (int)(state % (uint64_t)limit);
}

/* No two of its entries overlap, so it can be received into. */
static MPI_Datatype draw(int depth) {
  const MPI_Datatype basics[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_DOUBLE_INT, MPI_SHORT_INT};
  if (depth == 0) return basics[below(COUNT(basics))];
  MPI_Datatype of = draw(depth - 1), made;
  MPI_Aint lb, extent;
  MPI_Type_get_extent(of, &lb, &extent);
  int count = 1 + below(4), block = 1 + below(3), sign = below(4) ? 1 : -1, order = below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
  int lens[] = {1 + below(3), below(3), 2, 1}, starts[] = {9, 3, -4, 6};
  MPI_Aint bytes[] = {9 * extent, 3 * extent, -4 * extent, 6 * extent};
  switch (below(12)) {
    case 0: MPI_Type_contiguous(count, of, &made); break;
    case 1: MPI_Type_vector(count, block, sign * (block + below(3)), of, &made); break;
    case 2: MPI_Type_create_hvector(count, block, sign * (block * extent + 8 * below(3)), of, &made); break;
    case 3: MPI_Type_indexed(count, lens, starts, of, &made); break;
    case 4: MPI_Type_create_hindexed(count, lens, bytes, of, &made); break;
    case 5: MPI_Type_create_indexed_block(count, block, starts, of, &made); break;
    case 6: MPI_Type_create_hindexed_block(count, block, bytes, of, &made); break;
    case 7: MPI_Type_create_resized(of, lb - 8, extent + 16, &made); break;
    case 8: MPI_Type_dup(of, &made); break;
    case 9: MPI_Type_create_subarray(2, (int[]){6, 5}, (int[]){count, block}, (int[]){2, below(3)}, order, of, &made); break;
    case 10: {
      int kinds[] = {below(2) ? MPI_DISTRIBUTE_BLOCK : MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE};
      int blocks[] = {MPI_DISTRIBUTE_DFLT_DARG, block, MPI_DISTRIBUTE_DFLT_DARG};
      /* MPICH's true bounds are too wide if the items' data does not start at 0. */
      if (lb != 0) of = MPI_INT;
      MPI_Type_create_darray(6, below(6), 3, (int[]){3, 7, 2}, kinds, blocks, (int[]){2, 3, 1}, order, of, &made);
      break;
    }
    default: {
      MPI_Datatype fields[] = {basics[below(4)], basics[below(4)], basics[below(4)]};
      MPI_Type_create_struct(3, (int[]){block, 1, count}, (MPI_Aint[]){48, 0, 16}, fields, &made);
    }
  }
  return made;
}

static void describe(MPI_Datatype type) {
  MPI_Aint lb, extent, true_lb, true_extent, addresses[8] = {0};
  MPI_Datatype parts[8];
  int bytes, lens[3], combiner, integers[32] = {0};
  MPI_Type_size(type, &bytes);
  MPI_Type_get_extent(type, &lb, &extent);
  MPI_Type_get_true_extent(type, &true_lb, &true_extent);
  MPI_Type_get_envelope(type, &lens[0], &lens[1], &lens[2], &combiner);
  SAY("combiner %d: %d bytes, %ld + %ld, truly %ld + %ld", combiner, bytes, lb, extent, true_lb, true_extent);
  if (combiner == MPI_COMBINER_NAMED) return;
  MPI_Type_get_contents(type, lens[0], lens[1], lens[2], integers, addresses, parts);
  SAY("%d %d %d %016llx %016llx", lens[0], lens[1], lens[2], digest(integers, sizeof integers), digest(addresses, sizeof addresses));
  for (int part = 0; part < lens[2]; part++) describe(parts[part]);
}

static void move(MPI_Datatype type, int most_bytes) {
  MPI_Aint lb, extent, true_lb, true_extent;
  MPI_Status status;
  int bytes, position = 0;
  MPI_Type_size(type, &bytes);
  MPI_Type_get_extent(type, &lb, &extent);
  MPI_Type_get_true_extent(type, &true_lb, &true_extent);
  int count = 1 + most_bytes / (int)extent, span = (int)((count - 1) * extent + true_extent), room = count * bytes + 64;
  char *out = (char *)numbers(span / 4 + 1, 1), *in = calloc(span, 1), *packed = malloc(room);
  for (int at = 0; at < span; at++) out[at] += (char)(at % 253);
  MPI_Sendrecv(out - true_lb, count, type, next, 0, in - true_lb, count, type, previous, 0, WORLD, &status);
  SAY("%d items %016llx", count_of(&status, type), digest(in, span));
  MPI_Pack(out - true_lb, count, type, packed, room, &position, WORLD);
  CHECK(position == count * bytes);
  SAY_BYTES(packed, position);
  MPI_Sendrecv_replace(packed, position, MPI_PACKED, previous, 1, next, 1, WORLD, &status);
  position = 0;
  MPI_Unpack(packed, room, &position, in - true_lb, count, type, WORLD);
  SAY_BYTES(in, span);
  free(out), free(in), free(packed);
}

static void partial_items_and_addresses(void) {
  struct { int id; double position[2]; } particle = {rank, {1.5, rank}};
  static char far = 'x';
  MPI_Aint places[3];
  MPI_Datatype scattered, triple, huge;
  MPI_Status status;
  MPI_Count bytes;
  int elements, in[6];
  MPI_Get_address(&far, &places[0]);
  MPI_Get_address(particle.position, &places[1]);
  MPI_Get_address(&particle.id, &places[2]);
  MPI_Type_create_struct(3, (int[]){1, 2, 1}, places, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_INT}, &scattered);
  far += (char)rank;
  MPI_Sendrecv_replace(MPI_BOTTOM, 1, committed(scattered), next, 0, previous, 0, WORLD, &status);
  CHECK(particle.id == previous && particle.position[1] == previous && far == 'x' + previous);
  MPI_Type_contiguous(3, MPI_INT, &triple);
  MPI_Sendrecv(numbers(5, 0), 5, MPI_INT, next, 0, in, 2, committed(triple), previous, 0, WORLD, &status);
  MPI_Get_elements(&status, triple, &elements);
  CHECK(elements == 5 && count_of(&status, triple) == MPI_UNDEFINED);
  MPI_Type_vector_c((MPI_Count)1 << 33, 1, 2, MPI_INT, &huge);
  MPI_Type_size_c(huge, &bytes);
  MPI_Type_size(huge, &elements);
  CHECK(bytes == (MPI_Count)1 << 35 && elements == MPI_UNDEFINED);
}

int main(void) {
  begin(MPI_THREAD_SINGLE);
  for (int round = 0; round < 150; round++) {
    MPI_Datatype type = committed(draw(1 + round % 3));
    describe(type);
    move(type, round % 10 ? 1000 : 1000000);
    MPI_Type_free(&type);
  }
  partial_items_and_addresses();
  return end();
}
