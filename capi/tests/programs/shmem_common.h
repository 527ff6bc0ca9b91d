/* What the OpenSHMEM programs share. As with MPI's, each PE writes its answers to a file of its own. */
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SAY(...) (fprintf(answers, "%d: ", __LINE__), fprintf(answers, __VA_ARGS__), fputc('\n', answers))
#define SAY_ALL(array, count) \
  for (int at_ = 0; at_ < (count); at_++) SAY("%s[%d] %.1f", #array, at_, (double)(array)[at_])
#define CHECK(holds) \
  ((holds) ? (void)0 : (void)(fprintf(stderr, "%s:%d: PE %d: %s\n", __FILE__, __LINE__, me, #holds), shmem_global_exit(9)))

#define BITWISE_TYPES(X) \
  X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long) X(int32, int32_t) X(int64, int64_t) \
  X(uint32, uint32_t) X(uint64, uint64_t)
#define ATOMIC_TYPES(X) X(int, int) X(long, long) X(longlong, long long) X(size, size_t) X(ptrdiff, ptrdiff_t) BITWISE_TYPES(X)
#define RMA_TYPES(X) \
  X(float, float) X(double, double) X(longdouble, long double) X(char, char) X(schar, signed char) X(short, short) \
  X(uchar, unsigned char) X(ushort, unsigned short) X(int8, int8_t) X(int16, int16_t) X(uint8, uint8_t) X(uint16, uint16_t) \
  ATOMIC_TYPES(X)

static int me, pes, next, previous;
static FILE *answers;

static inline void begin(int level) {
  int provided;
  char name[32];
  shmem_init_thread(level, &provided);
  me = shmem_my_pe(), pes = shmem_n_pes(), next = (me + 1) % pes, previous = (me + pes - 1) % pes;
  snprintf(name, sizeof name, "answers.%d", me);
  answers = fopen(name, "w");
  CHECK(answers && provided >= level);
}

static inline int end(void) {
  SAY("done");
  fclose(answers);
  shmem_finalize();
  return 0;
}
