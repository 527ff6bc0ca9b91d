/* amlink's active messages. A message names a handler, which runs at the target rank with the message's bytes.
 *
 * One thread at a time may call these functions, unless MPI or OpenSHMEM has been started for multiple threads. Any error ends
 * the job, with a message that names the call and the cause. */
#ifndef AMLINK_H
#define AMLINK_H
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

/* Collective. They can be mixed with MPI_Init and shmem_init, and with their ends, in any order that is the same at all ranks.
 * Each is called only once, and when all that have started have ended, none can start.
 * Ending waits for all messages, as amlink_quiesce does. */
void amlink_init(void);
void amlink_finalize(void);

/* This rank's number, and the number of ranks. They are those of MPI_COMM_WORLD and of OpenSHMEM. */
int amlink_rank(void);
int amlink_ranks(void);

/* Names a handler. It is valid only at the rank that has registered it. */
typedef struct {
  uint64_t opaque;
} amlink_handler;

/* A handler's way to send. It is valid until that handler returns. */
typedef struct amlink_context amlink_context;

/* A handler. `data` is aligned to 8 bytes, and is valid until the handler returns.
 *
 * A rank's handlers run one at a time, but on any of its threads: the co-processor runs them while the program computes. So the
 * program may touch what they touch only under amlink_lock, in the condition of amlink_wait_until, or when no message can come.
 *
 * A handler must not wait for anything, throw an exception or call longjmp. Of this library, MPI and OpenSHMEM, it may call only
 * amlink_forward, amlink_reply, amlink_rank and amlink_ranks. */
typedef void amlink_handler_function(amlink_context *context, int sender, const void *data, size_t bytes, void *user);

/* Collective: all ranks register their handlers in the same order. `*handler` is set before any message can reach the function, so
 * handlers can name themselves and each other. `user` is this rank's own, and is passed to each run. */
void amlink_register(amlink_handler *handler, amlink_handler_function *function, void *user);

/* Sends a message, which may be as long as half of the host's memory. `data` may be used again at once. Messages from one rank's
 * program to another rank run in the order in which they were sent. This waits only while the way to that rank is full. */
void amlink_send(amlink_handler handler, int rank, const void *data, size_t bytes);

/* Sends a message and waits for its handler's reply. Returns the length of the reply, which must be at most `capacity`. */
size_t amlink_call(amlink_handler handler, int rank, const void *data, size_t bytes, void *reply, size_t capacity);

/* For a handler: sends a further message, and never waits. */
void amlink_forward(amlink_context *context, amlink_handler handler, int rank, const void *data, size_t bytes);

/* For a handler: answers amlink_call. Only the first reply counts, and a reply to amlink_send goes nowhere. If a handler does not
 * reply, its caller gets 0 bytes. */
void amlink_reply(amlink_context *context, const void *data, size_t bytes);

/* Sends what is queued, and runs handlers unless the co-processor is doing so. Returns 1 if there was anything to do. */
int amlink_poll(void);

/* Waits until `condition` returns other than 0. It is tried again whenever handlers have run, as if under amlink_lock. */
void amlink_wait_until(int (*condition)(void *user), void *user);

/* Collective. Waits until every message that was sent before it has run, with all that those have caused. */
void amlink_quiesce(void);

/* Between these no handler runs at this rank. Meanwhile the thread may call only amlink_send, which then never waits and keeps no
 * order with its other sends; amlink_rank; and amlink_ranks. The thread that has locked must unlock. */
void amlink_lock(void);
void amlink_unlock(void);

/* Mark a part of the program, which `amlink compare` and profiles then report by itself. They are not collective. Regions may nest,
 * and the times of those with one name add up. It is an error to end one that has not begun. MPIX_Region_begin and MPIX_Region_end do
 * the same for a program that does not call amlink_init. */
void amlink_region_begin(const char *name);
void amlink_region_end(const char *name);

#ifdef __cplusplus
}
#endif
#endif
