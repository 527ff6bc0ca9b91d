/* Sessions before the world, beside it and after it. With an argument, there is no world; or one that ends first; or one that has ended. */
#include "common.h"

enum { LONG = 200000 };

static int raised;

static void note(MPI_Session *session, int *code, ...) {
  CHECK(MPI_Session_fromint(MPI_Session_toint(*session)) == *session);
  raised = class_of(*code);
}

static MPI_Comm comm_of(MPI_Group group, const char *tag) {
  MPI_Comm comm;
  OK(MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
  return comm;
}

static int sum(MPI_Comm comm) {
  int total;
  MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, comm), MPI_Comm_free(&comm);
  return total;
}

static void groups(MPI_Session session) {
  MPI_Group all, own, sides[2];
  MPI_Comm inter;
  OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &all)), OK(MPI_Group_from_session_pset(session, "mpi://SELF", &own));
  MPI_Group_rank(all, &rank), MPI_Group_size(all, &size);
  CHECK(sum(comm_of(own, "own")) == rank && sum(comm_of(all, "all")) == 3 && sum(comm_of(all, "all")) == 3);
  MPI_Group_incl(all, 2, (int[]){2, 0}, &sides[0]), MPI_Group_incl(all, 1, (int[]){1}, &sides[1]);
  CHECK(sum(comm_of(sides[rank % 2], "side")) == 2 - rank % 2);
  OK(MPI_Intercomm_create_from_groups(sides[rank % 2], 1 - rank % 2, sides[1 - rank % 2], rank % 2, "both", MPI_INFO_NULL,
                                      MPI_ERRORS_RETURN, &inter));
  CHECK(sum(inter) == 1 + rank % 2);
  MPI_Group_free(&all), MPI_Group_free(&own), MPI_Group_free(&sides[0]), MPI_Group_free(&sides[1]);
}

static void queries(MPI_Session session) {
  MPI_Errhandler handler, found;
  MPI_Info info;
  MPI_Group group;
  char name[MPI_MAX_PSET_NAME_LEN];
  int sets, len = 0;
  MPI_Session_get_info(session, &info), CHECK(has_hint(info, "thread_level", "MPI_THREAD_MULTIPLE"));
  MPI_Session_get_num_psets(session, MPI_INFO_NULL, &sets), CHECK(sets >= 2);
  MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &len, NULL), CHECK(len == sizeof "mpi://WORLD");
  MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &len, name);
  MPI_Session_get_pset_info(session, name, &info), CHECK(has_hint(info, "mpi_size", "3"));
  MPI_Session_create_errhandler(note, &handler), MPI_Session_set_errhandler(session, handler);
  MPI_Session_get_errhandler(session, &found), CHECK(found == handler);
  MPI_Session_call_errhandler(session, MPI_ERR_OTHER), CHECK(raised == MPI_ERR_OTHER);
  if (is_amlink()) CHECK(MPI_Group_from_session_pset(session, "mpi://NONE", &group) != MPI_SUCCESS && raised == MPI_ERR_ARG);
  MPI_Errhandler_free(&handler), MPI_Errhandler_free(&found);
}

/* A flush ends once the long message that is in its own buffer has been received. */
static void flushes(MPI_Session session) {
  int *data = numbers(LONG, 0), flag, bytes;
  void *detached;
  MPI_Group all;
  MPI_Request requests[3];
  MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
  MPI_Comm comms[] = {WORLD, comm_of(all, "first"), comm_of(all, "second")};
  MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0), MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0);
  MPI_Comm_attach_buffer(comms[2], MPI_BUFFER_AUTOMATIC, 0);
  for (int at = 0; at < 3; at++) OK(MPI_Bsend(data, LONG, MPI_INT, next, 0, comms[at]));
  if (is_amlink()) {
    MPI_Buffer_iflush(&requests[0]), MPI_Session_iflush_buffer(session, &requests[1]), MPI_Comm_iflush_buffer(comms[2], &requests[2]);
  }
  for (int at = 0; at < 3; at++) {
    if (is_amlink()) MPI_Test(&requests[at], &flag, MPI_STATUS_IGNORE), CHECK(!flag);
    MPI_Barrier(WORLD), MPI_Recv(data, LONG, MPI_INT, previous, 0, comms[at], MPI_STATUS_IGNORE);
    if (is_amlink()) OK(MPI_Wait(&requests[at], MPI_STATUS_IGNORE));
  }
  OK(MPI_Buffer_flush()), OK(MPI_Session_flush_buffer(session)), OK(MPI_Comm_flush_buffer(comms[2]));
  MPI_Comm_detach_buffer(comms[2], &detached, &bytes), CHECK(detached == MPI_BUFFER_AUTOMATIC);
  MPI_Session_detach_buffer(session, &detached, &bytes), MPI_Buffer_detach(&detached, &bytes);
  MPI_Comm_free(&comms[1]), MPI_Comm_free(&comms[2]), MPI_Group_free(&all);
}

static MPI_Session open_session(void) {
  MPI_Session session;
  CHECK(MPI_Session_init(hint("thread_level", "MANY"), MPI_ERRORS_RETURN, &session) != MPI_SUCCESS);
  OK(MPI_Session_init(hint("thread_level", "MPI_THREAD_MULTIPLE"), MPI_ERRORS_RETURN, &session));
  groups(session);
  return session;
}

/* Once a session has ended, the buffer of a freed send is the program's again. */
static void freed_send(MPI_Session session) {
  MPI_Group all;
  MPI_Request request;
  int *data = numbers(LONG, rank), last = data[LONG - 1];
  MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
  MPI_Comm comm = comm_of(all, "freed");
  if (rank == 0) MPI_Issend(data, LONG, MPI_INT, 1, 0, comm, &request), MPI_Request_free(&request);
  MPI_Bcast(&last, 1, MPI_INT, 0, comm);
  if (rank == 1) MPI_Recv(data, LONG, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), CHECK(data[LONG - 1] == last);
  MPI_Comm_free(&comm), MPI_Group_free(&all), OK(MPI_Session_finalize(&session));
  memset(data, -1, LONG * sizeof *data);
}

/* Another thread might be in a call, so a session cannot raise the level. */
static int serialized(void) {
  MPI_Session session;
  MPI_Info info;
  int provided;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided), MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
  MPI_Session_get_info(session, &info), CHECK(has_hint(info, "thread_level", "MPI_THREAD_SERIALIZED"));
  return MPI_Session_finalize(&session) || MPI_Finalize();
}

int main(int argc, char **argv) {
  const char *how = argc > 1 ? argv[1] : "";
  int flag;
  if (!strcmp(how, "serialized")) return serialized();
  if (!strcmp(how, "after")) MPI_Init(NULL, NULL), MPI_Finalize();
  MPI_Session session = open_session();
  if (!strcmp(how, "longer")) {
    MPI_Init(NULL, NULL);
    if (rank == 1) MPI_Session_finalize(&session);
    MPI_Finalize();
    return rank != 1 && MPI_Session_finalize(&session);
  }
  queries(session), OK(MPI_Session_finalize(&session)), CHECK(session == MPI_SESSION_NULL);
  session = open_session();
  if (argc > 1) return freed_send(session), 0;
  MPI_Initialized(&flag), CHECK(!flag);
  begin(MPI_THREAD_MULTIPLE);
  flushes(session), MPI_Session_finalize(&session);
  return end();
}
