#define SHMEM_ARGUMENT_0_(first, ...) (first)
#define SHMEM_ARGUMENT_1_(first, second, ...) (second)
/* No library has this, and it takes no arguments, so a call that selects it does not compile. */
void shmem_no_routine_takes_this_type_(void);
#define shmem_sync(...) \
  _Generic(SHMEM_ARGUMENT_0_(__VA_ARGS__, 0), shmem_team_t: shmem_team_sync, default: shmem_sync)(__VA_ARGS__)
