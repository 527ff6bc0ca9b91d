/* A PE that names itself may give buffers that overlap, or the same one twice. */
#include "shmem_common.h"

enum { MOST = 1 << 20, MARGIN = 4096, ALL = MOST + 2 * MARGIN };
static char variable[ALL], expected[ALL];

static void moves(char *block, void (*transfer)(void *, const void *, size_t, int)) {
  static const int lengths[] = {2, 3, 7, 8, 13, 16, 17, 100, 5000, MOST}, shifts[] = {0, 1, -1, 4, -4, MARGIN, -MARGIN};
  for (int turn = 0; turn < 10 * 7; turn++) {
    int len = lengths[turn / 7], shift = shifts[turn % 7];
    for (int at = 0; at < len + 2 * MARGIN; at++) block[at] = expected[at] = (char)(at % 251);
    memmove(expected + MARGIN + shift, expected + MARGIN, len);
    transfer(block + MARGIN + shift, block + MARGIN, len, me), shmem_quiet();
    CHECK(!memcmp(block, expected, len + 2 * MARGIN));
  }
}

int main(void) {
  begin(SHMEM_THREAD_SINGLE);
  char *blocks[] = {shmem_malloc(ALL), variable};
  for (int at = 0; at < 2; at++) moves(blocks[at], shmem_putmem), moves(blocks[at], shmem_getmem), moves(blocks[at], shmem_getmem_nbi);
  return end();
}
