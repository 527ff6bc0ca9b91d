//! A rank's end of PMIx, which Open MPI's `mpirun`, `prterun` and `srun --mpi=pmix` offer.
//!
//! PMIx has no fixed wire protocol, so this calls the system's client library. That is loaded at run time.

mod abi;

use super::{Abort, ProcessManager, print_failure};
use crate::{Context, Error, KeepWaiting, gave_up};
use abi::{Data, Functions, Info, Proc, Status, Value};
use amlink_nic::LIVENESS_PERIOD;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::mpsc::{Sender, channel};

/// It names the client library, if the dynamic loader would not find it.
pub const PMIX_LIBRARY_VARIABLE: &str = "AMLINK_PMIX_LIBRARY";

pub struct Pmix {
    functions: Functions,
    me: Proc,
    size: usize,
}

/// What we read of a value.
enum Fetched {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

/// What a fence uses until its callback.
struct Fence {
    ranks: Proc,
    collect: Info,
    done: Sender<Status>,
}

unsafe extern "C" fn fence_is_done(status: Status, fence: *mut c_void) {
    // SAFETY: `fence` gave the library this box, which calls back once.
    let fence = unsafe { Box::from_raw(fence.cast::<Fence>()) };
    // The rank may have stopped waiting.
    let _ = fence.done.send(status);
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).expect("it has no zero byte")
}

impl Pmix {
    pub fn connect() -> Result<Self, Error> {
        let name = std::env::var_os(PMIX_LIBRARY_VARIABLE).filter(|name| !name.is_empty());
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::Protocol(format!(
                "the launcher offers PMIx (PMIX_NAMESPACE is set), but {cause}. Install the PMIx client library on every host \
                 (libpmix2 on Debian and Ubuntu, pmix on Red Hat, libpmix on conda-forge), or set {PMIX_LIBRARY_VARIABLE} to \
                 the path of the launcher's own libpmix.so.2"
            ))
        };
        let functions = Functions::load(name.as_deref().unwrap_or("libpmix.so.2".as_ref()))
            .map_err(|error| unusable(&format_args!("its library cannot be loaded: {error}")))?;
        let mut me = Proc { namespace: [0; _], rank: 0 };
        // SAFETY: it fills `me`, and gets no further information. The thread that it starts inherits the mask of signals.
        let status = amlink_nic::with_signals_blocked(|| unsafe { (functions.init)(&raw mut me, null(), 0) });
        let mut pmix = Self { functions, me, size: 0 };
        pmix.check(status, "reach the launcher")
            .map_err(|error| unusable(&format_args!("its library {error}")))?;
        pmix.size = pmix
            .number(abi::WILDCARD, c"pmix.job.size")
            .filter(|&size| size > me.rank as usize)
            .ok_or_else(|| unusable(&"it does not give the size of the job"))?;
        Ok(pmix)
    }

    fn check(&self, status: Status, action: &str) -> Result<(), Error> {
        if status == abi::SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let name = unsafe { CStr::from_ptr((self.functions.error_string)(status)) }.to_string_lossy();
        Err(Error::Protocol(format!("cannot {action} (PMIx error {status}, {name})")))
    }

    fn fetch(&self, rank: u32, key: &CStr) -> Result<Fetched, Error> {
        let (owner, mut value) = (Proc { rank, ..self.me }, null_mut::<Value>());
        // SAFETY: the pointers are to values that outlive the call.
        let status =
            unsafe { (self.functions.get)(&raw const owner, key.as_ptr(), null(), 0, &raw mut value) };
        self.check(status, &format!("read {key:?} of rank {rank}"))?;
        // SAFETY: after a success, `value` is ours and its type says which field is set. It and the memory that it points to
        // come from `malloc`.
        unsafe {
            let Some(&Value { kind, data }) = value.as_ref() else { return Ok(Fetched::Other) };
            let take = |start: *const u8, len| {
                let bytes = if start.is_null() {
                    Vec::new()
                } else {
                    std::slice::from_raw_parts(start, len).to_vec()
                };
                libc::free(start.cast_mut().cast());
                Fetched::Bytes(bytes)
            };
            libc::free(value.cast());
            Ok(match kind {
                abi::UINT32 => Fetched::Number(data.number),
                abi::BYTE_OBJECT => take(data.bytes.start, data.bytes.len),
                abi::STRING if !data.string.is_null() => take(data.string.cast(), libc::strlen(data.string)),
                _ => Fetched::Other,
            })
        }
    }

    fn number(&self, rank: u32, key: &CStr) -> Option<usize> {
        if let Ok(Fetched::Number(number)) = self.fetch(rank, key) { Some(number as usize) } else { None }
    }
}

impl ProcessManager for Pmix {
    fn rank(&self) -> usize {
        self.me.rank as usize
    }

    fn size(&self) -> usize {
        self.size
    }

    fn put(&mut self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        let data = Data { bytes: abi::Bytes { start: bytes.as_ptr(), len: bytes.len() } };
        let (key, value) = (c_string(key), Value { kind: abi::BYTE_OBJECT, data });
        // SAFETY: it copies the key and the bytes before it returns.
        self.check(
            unsafe { (self.functions.put)(abi::GLOBAL, key.as_ptr(), &raw const value) },
            "publish a value",
        )
    }

    fn fence(&mut self, keep_waiting: KeepWaiting<'_>) -> Result<(), Error> {
        const ACTION: &str = "wait for the other ranks";
        // SAFETY: it takes no arguments.
        self.check(unsafe { (self.functions.commit)() }, "publish a value")?;
        let (done, result) = channel();
        let (ranks, collect) = (Proc { rank: abi::WILDCARD, ..self.me }, Info::flag(c"pmix.collect"));
        let fence = Box::into_raw(Box::new(Fence { ranks, collect, done }));
        // SAFETY: the box lives until the callback. The library calls that only if it returns success here.
        unsafe {
            let (ranks, collect) = (&raw const (*fence).ranks, &raw const (*fence).collect);
            match (self.functions.fence_nb)(ranks, 1, collect, 1, fence_is_done, fence.cast()) {
                abi::SUCCESS => {}
                abi::OPERATION_SUCCEEDED => fence_is_done(abi::SUCCESS, fence.cast()),
                error => fence_is_done(error, fence.cast()),
            }
        }
        loop {
            match result.recv_timeout(LIVENESS_PERIOD) {
                Ok(status) => return self.check(status, ACTION),
                Err(_) if keep_waiting() => {}
                Err(_) => return Err(gave_up()).doing(ACTION),
            }
        }
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        match self.fetch(rank as u32, &c_string(key))? {
            Fetched::Bytes(bytes) => Ok(bytes),
            _ => Err(Error::Protocol(format!("PMIx garbled what rank {rank} had published"))),
        }
    }

    fn local_ranks(&mut self) -> Option<Vec<usize>> {
        let Ok(Fetched::Bytes(list)) = self.fetch(abi::WILDCARD, c"pmix.lpeers") else { return None };
        let mut ranks: Vec<usize> =
            str::from_utf8(&list).ok()?.split(',').map(|rank| rank.parse().ok()).collect::<Option<_>>()?;
        ranks.sort_unstable();
        Some(ranks)
    }

    fn program_number(&mut self) -> Option<usize> {
        self.number(self.me.rank, c"pmix.appnum")
    }

    fn universe_size(&mut self) -> Option<usize> {
        self.number(abi::WILDCARD, c"pmix.univ.size")
    }

    fn abort(&mut self, abort: Abort<'_>) {
        print_failure(abort);
        let message = c_string(&format!("rank {} ended the job", abort.culprit));
        // SAFETY: the message outlives the call, and no list of processes means the whole job.
        unsafe { (self.functions.abort)(abort.status.into(), message.as_ptr(), null(), 0) };
    }

    fn finalize(&mut self) {
        // SAFETY: it gets no information, and no other call follows.
        unsafe { (self.functions.finalize)(null(), 0) };
    }
}
