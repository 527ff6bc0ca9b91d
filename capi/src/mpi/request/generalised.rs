//! Generalised requests, whose work the program does itself.

use std::cell::Cell;

use amlink_mpi::internal::RawRequest;

use super::RequestObject;
use crate::lock::outside;
use crate::mpi::environment::rank;
use crate::mpi::prelude::*;

pub struct Callbacks {
    query: unsafe extern "C" fn(Raw, *mut Status) -> Int,
    free: unsafe extern "C" fn(Raw) -> Int,
    cancel: unsafe extern "C" fn(Raw, Int) -> Int,
    state: Raw,
    /// Whether the program has freed the request, so that no wait or test will.
    pub is_let_go: Cell<bool>,
}

impl Callbacks {
    /// Has the program fill in a status. The callback gets a real one even where the caller ignores it.
    pub fn query(&self, status: Out<Status>) -> Result<()> {
        let mut filled = Status { source: ANY_SOURCE, tag: ANY_TAG, error: SUCCESS, internal: [0; 5] };
        // SAFETY: the program gave it to be called so.
        let code = outside(|| unsafe { (self.query)(self.state, &mut filled) });
        status.report_as(filled);
        Failure::of_callback(code, "the request's query function")
    }

    pub fn free(&self) -> Result<()> {
        // SAFETY: as in `query`. The request has been released, so this is its only call.
        Failure::of_callback(outside(|| unsafe { (self.free)(self.state) }), "the request's free function")
    }

    pub fn cancel(&self, is_complete: bool) -> Result<()> {
        // SAFETY: as in `query`.
        let code = outside(|| unsafe { (self.cancel)(self.state, is_complete.into()) });
        Failure::of_callback(code, "the request's cancel function")
    }
}

functions! {
    fn Grequest_start(
        query_fn: QueryRequest, free_fn: FreeRequest, cancel_fn: CancelRequest, extra_state: Target, request: New<Request>,
    ) {
        let (Some(query), Some(free), Some(cancel)) = (query_fn.0, free_fn.0, cancel_fn.0) else {
            return Err(ErrorClass::Arg.because("a callback is null").into());
        };
        let callbacks = Callbacks { query, free, cancel, state: extra_state.pointer().cast(), is_let_go: Cell::new(false) };
        let (raw, callbacks) = (RawRequest::deferred(rank()?), Some(Box::new(callbacks)));
        request.checked()?.put(Request::make(RequestObject { raw, owner: COMM_SELF.into(), callbacks, operation: None }))
    }
    fn Grequest_complete(request: Request) {
        let object = request.get()?;
        object.blame(object.raw.complete())?;
        let is_let_go = object.callbacks.as_ref().is_some_and(|callbacks| callbacks.is_let_go.get());
        if is_let_go { request.release_if_done(&object) } else { Ok(()) }
    }
    fn Status_set_cancelled(status: Out<Status>, flag: Int) { status.set_cancelled(flag != 0) }
}
