/* The tool interface, which has nothing to list. */
#include "common.h"

#define NONE(call) (number = -1, OK(call), CHECK(number == 0))
#define NO_INDEX(call) CHECK((call) == MPI_T_ERR_INVALID_INDEX)
#define NO_NAME(call) CHECK((call) == MPI_T_ERR_INVALID_NAME)
#define NO_HANDLE(call) CHECK((call) == MPI_T_ERR_INVALID_HANDLE)

int main(void) {
  MPI_T_pvar_session session;
  int number;
  CHECK(MPI_T_cvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
  for (int user = 0; user < 2; user++) OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &number)), CHECK(number == MPI_THREAD_MULTIPLE);
  OK(MPI_T_finalize()), OK(MPI_T_pvar_session_create(&session));
  begin(MPI_THREAD_SINGLE);
  NONE(MPI_T_category_changed(&number)); NONE(MPI_T_category_get_num(&number)); NONE(MPI_T_cvar_get_num(&number));
  NONE(MPI_T_event_get_num(&number)); NONE(MPI_T_pvar_get_num(&number)); NONE(MPI_T_source_get_num(&number));
  NO_INDEX(MPI_T_category_get_categories(0, 0, 0)); NO_INDEX(MPI_T_category_get_cvars(0, 0, 0));
  NO_INDEX(MPI_T_category_get_events(0, 0, 0)); NO_INDEX(MPI_T_category_get_info(0, 0, 0, 0, 0, 0, 0, 0));
  NO_INDEX(MPI_T_category_get_num_events(0, 0)); NO_INDEX(MPI_T_category_get_pvars(0, 0, 0));
  NO_INDEX(MPI_T_cvar_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)); NO_INDEX(MPI_T_cvar_handle_alloc(0, 0, 0, 0));
  NO_INDEX(MPI_T_event_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)); NO_INDEX(MPI_T_event_handle_alloc(0, 0, MPI_INFO_NULL, 0));
  NO_INDEX(MPI_T_pvar_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)); NO_INDEX(MPI_T_pvar_handle_alloc(session, 0, 0, 0, 0));
  NO_INDEX(MPI_T_source_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0)); NO_INDEX(MPI_T_source_get_timestamp(0, 0));
  NO_NAME(MPI_T_category_get_index("a", 0)); NO_NAME(MPI_T_cvar_get_index("a", 0)); NO_NAME(MPI_T_event_get_index("a", 0));
  NO_NAME(MPI_T_pvar_get_index("a", 0, 0));
  NO_HANDLE(MPI_T_cvar_handle_free(0)); NO_HANDLE(MPI_T_cvar_read(0, 0)); NO_HANDLE(MPI_T_cvar_write(0, 0));
  NO_HANDLE(MPI_T_enum_get_info(0, 0, 0, 0)); NO_HANDLE(MPI_T_enum_get_item(0, 0, 0, 0, 0));
  NO_HANDLE(MPI_T_event_callback_get_info(0, 0, 0)); NO_HANDLE(MPI_T_event_callback_set_info(0, 0, MPI_INFO_NULL));
  NO_HANDLE(MPI_T_event_copy(0, 0)); NO_HANDLE(MPI_T_event_get_source(0, 0)); NO_HANDLE(MPI_T_event_get_timestamp(0, 0));
  NO_HANDLE(MPI_T_event_handle_free(0, 0, 0)); NO_HANDLE(MPI_T_event_handle_get_info(0, 0));
  NO_HANDLE(MPI_T_event_handle_set_info(0, MPI_INFO_NULL)); NO_HANDLE(MPI_T_event_read(0, 0, 0));
  NO_HANDLE(MPI_T_event_register_callback(0, 0, MPI_INFO_NULL, 0, 0)); NO_HANDLE(MPI_T_event_set_dropped_handler(0, 0));
  NO_HANDLE(MPI_T_pvar_handle_free(session, 0)); NO_HANDLE(MPI_T_pvar_read(session, 0, 0));
  NO_HANDLE(MPI_T_pvar_readreset(session, 0, 0)); NO_HANDLE(MPI_T_pvar_write(session, 0, 0));
  OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES)), OK(MPI_T_pvar_stop(session, MPI_T_PVAR_ALL_HANDLES));
  NO_HANDLE(MPI_T_pvar_reset(session, MPI_T_PVAR_HANDLE_NULL));
  OK(MPI_T_pvar_session_free(&session)), CHECK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES) == MPI_T_ERR_INVALID_SESSION);
  OK(MPI_T_finalize()), CHECK(MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED && class_of(MPI_T_ERR_MEMORY) == MPI_T_ERR_MEMORY);
  return end();
}
