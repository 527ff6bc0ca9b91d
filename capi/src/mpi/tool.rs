//! The tool interface, with the least that the standard allows: it has no variables, categories, events or sources.
//!
//! Its functions may be called at any time, and return their errors with no handler.

use std::ffi::c_char;

use parking_lot::Mutex;
use slab::Slab;

use crate::mpi::prelude::*;

macro_rules! types {
    ($($name:ident($inner:ty) $spelling:literal,)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($inner);

        impl CType for $name {
            fn declare(name: &str) -> String {
                format!("MPI_T_{} {name}", $spelling)
            }
        }
    )*};
}
types! {
    Enum(usize) "enum",
    CvarHandle(usize) "cvar_handle",
    PvarHandle(usize) "pvar_handle",
    PvarSession(usize) "pvar_session",
    Registration(usize) "event_registration",
    Instance(usize) "event_instance",
    Safety(Int) "cb_safety",
    Order(Int) "source_order",
}

const ALL_HANDLES: usize = 1;

/// The initialisations that have not been ended.
static USERS: Mutex<usize> = Mutex::new(0);
/// A session's handle is one more than its key.
static SESSIONS: Mutex<Slab<()>> = Mutex::new(Slab::new());

fn once_started(code: Int) -> Int {
    if *USERS.lock() == 0 { T_ERR_NOT_INITIALIZED } else { code }
}

fn give<T: Copy>(place: Out<T>, value: impl FnOnce() -> T) -> Int {
    match once_started(SUCCESS) {
        SUCCESS => place.checked().and_then(|place| place.put(value())).map_or(T_ERR_INVALID, |()| SUCCESS),
        refusal => refusal,
    }
}

fn zero(place: Out<Int>) -> Int {
    give(place, || 0)
}

fn within(session: PvarSession, code: Int) -> Int {
    let is_open = SESSIONS.lock().contains(session.0.wrapping_sub(1));
    once_started(if is_open { code } else { T_ERR_INVALID_SESSION })
}

fn for_all(session: PvarSession, handle: PvarHandle) -> Int {
    within(session, if handle.0 == ALL_HANDLES { SUCCESS } else { T_ERR_INVALID_HANDLE })
}

infallible! {
    fn T_init_thread(required: Int, provided: Out<Int>) -> Int {
        *USERS.lock() += usize::from(!provided.is_null());
        give(provided, || required)
    }
    fn T_finalize() -> Int {
        let mut users = USERS.lock();
        users.checked_sub(1).map(|left| *users = left).map_or(T_ERR_NOT_INITIALIZED, |()| SUCCESS)
    }
    fn T_pvar_session_create(session: Out<PvarSession>) -> Int { give(session, || PvarSession(SESSIONS.lock().insert(()) + 1)) }
    fn T_pvar_session_free(session: Out<PvarSession>) -> Int {
        let Ok(handle) = session.read() else { return once_started(T_ERR_INVALID) };
        match within(handle, SUCCESS) {
            SUCCESS => give(session, || SESSIONS.lock().try_remove(handle.0 - 1).map_or(handle, |()| PvarSession(0))),
            refusal => refusal,
        }
    }

    fn T_category_changed(update_number: Out<Int>) -> Int { zero(update_number) }
    fn T_category_get_categories(_cat_index: Int, _len: Int, _indices: Out<Int>) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_category_get_cvars(_cat_index: Int, _len: Int, _indices: Out<Int>) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_category_get_events(_cat_index: Int, _len: Int, _indices: Out<Int>) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_category_get_index(_name: In<c_char>, _cat_index: Out<Int>) -> Int { once_started(T_ERR_INVALID_NAME) }
    fn T_category_get_info(
        _cat_index: Int, _name: Out<c_char>, _name_len: Out<Int>, _desc: Out<c_char>, _desc_len: Out<Int>, _num_cvars: Out<Int>,
        _num_pvars: Out<Int>, _num_categories: Out<Int>,
    ) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_category_get_num(num_cat: Out<Int>) -> Int { zero(num_cat) }
    fn T_category_get_num_events(_cat_index: Int, _num_events: Out<Int>) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_category_get_pvars(_cat_index: Int, _len: Int, _indices: Out<Int>) -> Int { once_started(T_ERR_INVALID_INDEX) }

    fn T_cvar_get_index(_name: In<c_char>, _cvar_index: Out<Int>) -> Int { once_started(T_ERR_INVALID_NAME) }
    fn T_cvar_get_info(
        _cvar_index: Int, _name: Out<c_char>, _name_len: Out<Int>, _verbosity: Out<Int>, _datatype: Out<Datatype>,
        _enumtype: Out<Enum>, _desc: Out<c_char>, _desc_len: Out<Int>, _bind: Out<Int>, _scope: Out<Int>,
    ) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_cvar_get_num(num_cvar: Out<Int>) -> Int { zero(num_cvar) }
    fn T_cvar_handle_alloc(
        _cvar_index: Int, _obj_handle: Target, _handle: Out<CvarHandle>, _count: Out<Int>,
    ) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_cvar_handle_free(_handle: Out<CvarHandle>) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_cvar_read(_handle: CvarHandle, _buf: Target) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_cvar_write(_handle: CvarHandle, _buf: Source) -> Int { once_started(T_ERR_INVALID_HANDLE) }

    fn T_enum_get_info(
        _enumtype: Enum, _num: Out<Int>, _name: Out<c_char>, _name_len: Out<Int>,
    ) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_enum_get_item(
        _enumtype: Enum, _indx: Int, _value: Out<Int>, _name: Out<c_char>, _name_len: Out<Int>,
    ) -> Int { once_started(T_ERR_INVALID_HANDLE) }

    fn T_event_callback_get_info(
        _event_registration: Registration, _cb_safety: Safety, _info_used: Out<Info>,
    ) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_callback_set_info(
        _event_registration: Registration, _cb_safety: Safety, _info: Info,
    ) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_copy(_event_instance: Instance, _buffer: Target) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_get_index(_name: In<c_char>, _event_index: Out<Int>) -> Int { once_started(T_ERR_INVALID_NAME) }
    fn T_event_get_info(
        _event_index: Int, _name: Out<c_char>, _name_len: Out<Int>, _verbosity: Out<Int>, _datatypes: Out<Datatype>,
        _displacements: Out<isize>, _num_elements: Out<Int>, _enumtype: Out<Enum>, _info: Out<Info>, _desc: Out<c_char>,
        _desc_len: Out<Int>, _bind: Out<Int>,
    ) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_event_get_num(num_events: Out<Int>) -> Int { zero(num_events) }
    fn T_event_get_source(_event_instance: Instance, _source_index: Out<Int>) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_get_timestamp(_event_instance: Instance, _event_timestamp: Out<i64>) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_handle_alloc(
        _event_index: Int, _obj_handle: Target, _info: Info, _event_registration: Out<Registration>,
    ) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_event_handle_free(
        _event_registration: Registration, _user_data: Target, _free_cb_function: EventFree,
    ) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_handle_get_info(_event_registration: Registration, _info_used: Out<Info>) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_handle_set_info(_event_registration: Registration, _info: Info) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_read(_event_instance: Instance, _element_index: Int, _buffer: Target) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_register_callback(
        _event_registration: Registration, _cb_safety: Safety, _info: Info, _user_data: Target,
        _event_cb_function: EventCallback,
    ) -> Int { once_started(T_ERR_INVALID_HANDLE) }
    fn T_event_set_dropped_handler(
        _event_registration: Registration, _dropped_cb_function: EventDropped,
    ) -> Int { once_started(T_ERR_INVALID_HANDLE) }

    fn T_pvar_get_index(_name: In<c_char>, _var_class: Int, _pvar_index: Out<Int>) -> Int { once_started(T_ERR_INVALID_NAME) }
    fn T_pvar_get_info(
        _pvar_index: Int, _name: Out<c_char>, _name_len: Out<Int>, _verbosity: Out<Int>, _var_class: Out<Int>,
        _datatype: Out<Datatype>, _enumtype: Out<Enum>, _desc: Out<c_char>, _desc_len: Out<Int>, _bind: Out<Int>,
        _readonly: Out<Int>, _continuous: Out<Int>, _atomic: Out<Int>,
    ) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_pvar_get_num(num_pvar: Out<Int>) -> Int { zero(num_pvar) }
    fn T_pvar_handle_alloc(
        session: PvarSession, _pvar_index: Int, _obj_handle: Target, _handle: Out<PvarHandle>, _count: Out<Int>,
    ) -> Int { within(session, T_ERR_INVALID_INDEX) }
    fn T_pvar_handle_free(session: PvarSession, _handle: Out<PvarHandle>) -> Int { within(session, T_ERR_INVALID_HANDLE) }
    fn T_pvar_read(session: PvarSession, _handle: PvarHandle, _buf: Target) -> Int { within(session, T_ERR_INVALID_HANDLE) }
    fn T_pvar_readreset(session: PvarSession, _handle: PvarHandle, _buf: Target) -> Int { within(session, T_ERR_INVALID_HANDLE) }
    fn T_pvar_reset(session: PvarSession, handle: PvarHandle) -> Int { for_all(session, handle) }
    fn T_pvar_start(session: PvarSession, handle: PvarHandle) -> Int { for_all(session, handle) }
    fn T_pvar_stop(session: PvarSession, handle: PvarHandle) -> Int { for_all(session, handle) }
    fn T_pvar_write(session: PvarSession, _handle: PvarHandle, _buf: Source) -> Int { within(session, T_ERR_INVALID_HANDLE) }

    fn T_source_get_info(
        _source_index: Int, _name: Out<c_char>, _name_len: Out<Int>, _desc: Out<c_char>, _desc_len: Out<Int>,
        _ordering: Out<Order>, _ticks_per_second: Out<i64>, _max_ticks: Out<i64>, _info: Out<Info>,
    ) -> Int { once_started(T_ERR_INVALID_INDEX) }
    fn T_source_get_num(num_sources: Out<Int>) -> Int { zero(num_sources) }
    fn T_source_get_timestamp(_source_index: Int, _timestamp: Out<i64>) -> Int { once_started(T_ERR_INVALID_INDEX) }
}
