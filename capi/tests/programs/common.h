/* What the test programs share. Each rank writes its answers to a file of its own, which is then compared between
 * libraries and modes. What the standard fixes outright is also checked on the spot. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define SAY(...) (fprintf(answers, "%d: ", __LINE__), fprintf(answers, __VA_ARGS__), fputc('\n', answers))
#define SAY_BYTES(data, len) SAY("%s %016llx", #data, digest(data, len))
#define CHECK(holds) \
  ((holds) ? (void)0 : (void)(fprintf(stderr, "%s:%d: rank %d: %s\n", __FILE__, __LINE__, rank, #holds), MPI_Abort(WORLD, 9)))
#define OK(call) CHECK((call) == MPI_SUCCESS)
#define REFUSED(call, class) CHECK(class_of(call) == (class))

static int rank, size, next, previous;
static FILE *answers;

static inline unsigned long long digest(const void *data, size_t len) {
  unsigned long long hash = 14695981039346656037u;
  for (size_t at = 0; at < len; at++) hash = (hash ^ ((const unsigned char *)data)[at]) * 1099511628211u;
  return hash;
}

/* Small numbers that depend on the rank, the place and the seed. */
static inline int *numbers(size_t len, int seed) {
  int *made = malloc((len + 1) * sizeof *made);
  for (size_t at = 0; at < len; at++) made[at] = (int)((at * 7 + (size_t)rank * 131 + (size_t)seed * 17) % 251);
  return made;
}

static inline int class_of(int code) {
  int class;
  MPI_Error_class(code, &class);
  return class;
}

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
  int count;
  MPI_Get_count(status, type, &count);
  return count;
}

static inline MPI_Datatype committed(MPI_Datatype type) {
  MPI_Type_commit(&type);
  return type;
}

static inline int is_amlink(void) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int len;
  MPI_Get_library_version(version, &len);
  return !strncmp(version, "amlink", 6);
}

/* Whether an info object has this value, or none if that is null. It frees the object. */
static inline int has_hint(MPI_Info info, const char *key, const char *expected) {
  char value[MPI_MAX_INFO_VAL + 1];
  int flag;
  MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &flag), MPI_Info_free(&info);
  return expected ? flag && !strcmp(value, expected) : !flag;
}

/* An info object with one hint. It lasts until the next is made. */
static inline MPI_Info hint(const char *key, const char *value) {
  static MPI_Info info = MPI_INFO_NULL;
  if (info != MPI_INFO_NULL) MPI_Info_free(&info);
  MPI_Info_create(&info), MPI_Info_set(info, key, value);
  return info;
}

static inline void begin(int level) {
  int provided;
  char name[32];
  MPI_Init_thread(NULL, NULL, level, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  next = (rank + 1) % size, previous = (rank + size - 1) % size;
  snprintf(name, sizeof name, "answers.%d", rank);
  answers = fopen(name, "w");
  CHECK(answers && provided >= level);
}

static inline int end(void) {
  SAY("done");
  fclose(answers);
  return MPI_Finalize();
}
