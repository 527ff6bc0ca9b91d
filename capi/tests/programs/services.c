/* Published names, joining, and the keys of a spawn. With `parent` or `child`, that job fails once the two have disconnected. */
#include "common.h"
#include <errno.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void names(void) {
  char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
  MPI_Comm inter;
  setenv("AMLINK_NAMES", "names", 1);
  REFUSED(MPI_Lookup_name("../a b", MPI_INFO_NULL, found), MPI_ERR_NAME), MPI_Barrier(WORLD);
  if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), OK(MPI_Publish_name("../a b", MPI_INFO_NULL, port));
  MPI_Barrier(WORLD), REFUSED(MPI_Publish_name("../a b", MPI_INFO_NULL, "other"), MPI_ERR_SERVICE);
  OK(MPI_Lookup_name("../a b", MPI_INFO_NULL, found));
  OK((rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(found, MPI_INFO_NULL, 0, MPI_COMM_SELF, &inter)), MPI_Comm_disconnect(&inter);
  REFUSED(MPI_Unpublish_name("../a b", MPI_INFO_NULL, "other"), MPI_ERR_SERVICE);
  REFUSED(MPI_Unpublish_name("../a b", MPI_INFO_NULL, found), rank == 0 ? MPI_SUCCESS : MPI_ERR_SERVICE);
  MPI_Barrier(WORLD), REFUSED(MPI_Lookup_name("../a b", MPI_INFO_NULL, found), MPI_ERR_NAME);
}

/* The socket can still be used afterwards. */
static void join(int socket, int own, int theirs) {
  MPI_Comm inter;
  int got;
  OK(MPI_Comm_join(socket, &inter)), CHECK(write(socket, &own, 4) == 4);
  MPI_Sendrecv(&own, 1, MPI_INT, 0, 0, &got, 1, MPI_INT, 0, 0, inter, MPI_STATUS_IGNORE), CHECK(got == theirs);
  MPI_Comm_disconnect(&inter), CHECK(read(socket, &got, 4) == 4 && got == theirs), close(socket);
}

static struct sockaddr_un address = {AF_UNIX, "socket"};

static int child(void) {
  MPI_Comm parent;
  MPI_Errhandler handler;
  int *appnum, found, end = socket(AF_UNIX, SOCK_STREAM, 0);
  MPI_Comm_get_parent(&parent), MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
  MPI_Comm_get_attr(WORLD, MPI_APPNUM, &appnum, &found), MPI_Comm_get_errhandler(WORLD, &handler);
  CHECK(size == 2 && found && *appnum == 41 && handler == MPI_ERRORS_RETURN);
  MPI_Comm_disconnect(&parent);
  if (rank == 1) CHECK(connect(end, (struct sockaddr *)&address, sizeof address) == 0), join(end, 2, 1);
  return MPI_Finalize();
}

static void keys(char *itself) {
  char *path = realpath(itself, NULL), *command = strdup(basename(itself)), *argv[] = {"keys", NULL};
  int codes[4] = {-1, -1, -1, -1}, listener = socket(AF_UNIX, SOCK_STREAM, 0);
  MPI_Comm children;
  MPI_Info info;
  REFUSED(MPI_Comm_spawn(path, argv, 1, hint("host", "elsewhere"), 0, WORLD, &children, MPI_ERRCODES_IGNORE), MPI_ERR_SPAWN);
  REFUSED(MPI_Comm_spawn(path, argv, 1, hint("soft", "1:x"), 0, WORLD, &children, codes), rank ? MPI_ERR_SPAWN : MPI_ERR_INFO_VALUE);
  if (rank == 0) unlink("socket"), CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 1));
  MPI_Info_dup(hint("path", dirname(path)), &info), MPI_Info_set(info, "host", "localhost"), MPI_Info_set(info, "soft", "8:1:-3,1");
  MPI_Info_set(info, "appnum", "41"), MPI_Info_set(info, "mpi_initial_errhandler", "mpi_errors_return");
  OK(MPI_Comm_spawn(command, argv, 4, info, 0, WORLD, &children, codes)), MPI_Comm_disconnect(&children);
  CHECK(codes[0] == MPI_SUCCESS && codes[1] == MPI_SUCCESS && (rank || (codes[2] == MPI_ERR_SPAWN && codes[3] == MPI_ERR_SPAWN)));
  if (rank == 0) join(accept(listener, NULL, NULL), 1, 2);
}

/* The job that survives waits until the launcher has ended the other. Then it finds that the other's name is gone. */
static int outlive(char **argv) {
  MPI_Comm other;
  char port[MPI_MAX_PORT_NAME];
  int own = getpid(), theirs;
  setenv("AMLINK_NAMES", "names", 1), MPI_Comm_rank(WORLD, &rank), MPI_Comm_get_parent(&other);
  int fails = (other != MPI_COMM_NULL) == !strcmp(argv[1], "child");
  if (other == MPI_COMM_NULL) MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
  if (fails && rank == 0) MPI_Publish_name("failing", MPI_INFO_NULL, "port");
  MPI_Sendrecv(&own, 1, MPI_INT, rank, 0, &theirs, 1, MPI_INT, rank, 0, other, MPI_STATUS_IGNORE);
  /* Rank 0 of the job that fails stands for one that is slow, and has not come to this call yet. */
  if (!fails || rank == 1) MPI_Comm_disconnect(&other);
  if (fails && rank == 1) MPI_Abort(WORLD, 5);
  while (fails || kill(theirs, 0) == 0 || errno != ESRCH) poll(NULL, 0, 1);
  MPI_Barrier(WORLD), MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  REFUSED(MPI_Lookup_name("failing", MPI_INFO_NULL, port), MPI_ERR_NAME), printf("survived\n");
  return MPI_Finalize();
}

int main(int argc, char **argv) {
  if (argc > 1) return MPI_Init(NULL, NULL), strcmp(argv[1], "keys") ? outlive(argv) : child();
  begin(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  names(), keys(argv[0]);
  return end();
}
