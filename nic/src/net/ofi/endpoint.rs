//! A reliable datagram endpoint of libfabric's, behind a safe face. Datagrams arrive once, in any order.
//!
//! All datagrams pass through one registered region of slots, and each operation has a context of 64 bytes. That meets the modes
//! `FI_MR_LOCAL`, `FI_MR_ENDPOINT`, `FI_CONTEXT` and `FI_CONTEXT2`. Any call may be refused with `FI_EAGAIN`.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::ops::RangeInclusive;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{NonNull, null_mut};

use super::abi::*;
use super::rma::{MOST_POSTED, Registrar, Rma, Traits, Workspace, close};

/// The lengths of datagram that `ofi_rxm` copies in segments, unless it is told otherwise. Version 2.6 crashes if it is closed in the
/// middle of one, as it may be when a job fails. So we cut those ourselves.
const SEGMENTED_BYTES: RangeInclusive<usize> = 16 << 10..=128 << 10;
/// That provider sends a longer datagram with no copy.
const SLOT_BYTES: usize = 256 << 10;
const SEND_SLOTS: usize = 16;
/// Each is a posted receive of its own, since multi-receive buffers have lost messages on some cards.
const RECEIVE_SLOTS: usize = 16;
const SLOTS: usize = SEND_SLOTS + RECEIVE_SLOTS;
const MAX_NAME_BYTES: usize = 256;

/// Where a peer's endpoint is, as the provider numbers it.
#[derive(Clone, Copy)]
pub struct FabricAddress(pub(super) u64);

/// A datagram that has arrived. It keeps its slot until it is given to [`FabricEndpoint::release`].
pub struct Datagram {
    slot: usize,
    len: usize,
}

pub enum Completion {
    Received(Datagram),
    /// A send that was [`Sent::Started`] has ended, with the number that it was given.
    Sent(usize, io::Result<()>),
    /// A read or a write of this peer's memory has failed.
    RmaFailed(usize, io::Error),
}

/// What has become of a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    Refused,
    /// The provider has taken the data, and there will be no completion.
    Injected,
    Started,
}

/// What lies before the contexts is registered.
#[repr(C, align(4096))]
struct Slots {
    data: [[u8; SLOT_BYTES]; SLOTS],
    scratch: [u8; 64],
    contexts: [OperationContext; SLOTS],
    rma_contexts: [OperationContext; MOST_POSTED],
}

/// The objects that are open, in the order of their opening; and the memory that they may use until they are closed.
struct Objects {
    fids: Vec<*mut Fid>,
    slots: NonNull<Slots>,
}

impl Drop for Objects {
    fn drop(&mut self) {
        // SAFETY: each was opened, and is closed once, after all that depend on it.
        if self.fids.iter().rev().all(|&fid| unsafe { close(fid) }) {
            // SAFETY: it came from a box, and the provider no longer knows it.
            drop(unsafe { Box::from_raw(self.slots.as_ptr().cast::<MaybeUninit<Slots>>()) });
        }
    }
}

pub struct FabricEndpoint {
    objects: Objects,
    fabric: *mut Fabric,
    av: *mut Av,
    cq: *mut Cq,
    /// It is null once the endpoint has been stopped.
    ep: *mut Ep,
    registrar: Registrar,
    /// The slots' region and its descriptor, if the provider wants them.
    region: Option<*mut Mr>,
    descriptor: *mut c_void,
    /// Absent if the provider has no RMA, and once the endpoint has been stopped.
    pub rma: Option<Rma>,
    wait_fd: Option<RawFd>,
    name: Vec<u8>,
    max_bytes: usize,
    inject_bytes: usize,
    segments_datagrams: bool,
    /// The send slots that are free, and the number of each that is not.
    free: Vec<usize>,
    numbers: [usize; SEND_SLOTS],
    /// The receive slots that are free, and that the provider does not have.
    unposted: Vec<usize>,
}

// SAFETY: the domain is its own, and `FI_THREAD_DOMAIN` asks only that one thread uses it at a time.
unsafe impl Send for FabricEndpoint {}

/// libfabric's own codes lie above those of the kernel.
pub fn error(code: c_int) -> io::Error {
    if code < 256 {
        io::Error::from_raw_os_error(code)
    } else {
        io::Error::other(format!("libfabric's error {code}"))
    }
}

pub fn check(call: &str, result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::other(format!("{call} failed: {}", error(-result)))) } else { Ok(()) }
}

impl Objects {
    /// Keeps the object that `open` makes. Every object starts with its `Fid`.
    fn open<T>(&mut self, call: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> io::Result<*mut T> {
        let mut object = null_mut();
        check(call, open(&raw mut object))?;
        self.fids.push(object.cast());
        Ok(object)
    }
}

impl FabricEndpoint {
    /// # Safety
    /// `info` must be an answer of the library that has `open_fabric`, and no other thread may use it meanwhile.
    pub unsafe fn open(open_fabric: OpenFabric, info: *mut Info, traits: Traits) -> io::Result<Self> {
        let slots = NonNull::from(Box::leak(Box::<Slots>::new_uninit())).cast::<Slots>();
        let mut objects = Objects { fids: Vec::new(), slots };
        // SAFETY: each call gets objects that are open and attributes that are whole, in the order that the manual gives. The slots
        // outlive every object, and `stop` ends the use of the registrar and of the workspace.
        unsafe {
            let fabric =
                objects.open("fi_fabric", |out| open_fabric((*info).fabric_attr, out, null_mut()))?;
            let domain =
                objects.open("fi_domain", |out| ((*(*fabric).ops).domain)(fabric, info, out, null_mut()))?;
            let (ops, domain_attributes) = (&*(*domain).ops, &*(*info).domain_attr);
            let mut attributes = AvAttr { r#type: domain_attributes.av_type, ..std::mem::zeroed() };
            let av = objects
                .open("fi_av_open", |out| (ops.av_open)(domain, &raw mut attributes, out, null_mut()))?;
            let mut open_cq = |wait_obj| {
                let size = 2 * (SLOTS + MOST_POSTED);
                let mut attributes =
                    CqAttr { size, format: FI_CQ_FORMAT_MSG, wait_obj, ..std::mem::zeroed() };
                objects.open("fi_cq_open", |out| (ops.cq_open)(domain, &raw mut attributes, out, null_mut()))
            };
            let (cq, mut fd) = (open_cq(FI_WAIT_FD).or_else(|_| open_cq(FI_WAIT_NONE))?, -1);
            let control = |fid: *mut Fid, command, argument| ((*(*fid).ops).control)(fid, command, argument);
            let bind = |fid: *mut Fid, to: *mut Fid, flags| ((*(*fid).ops).bind)(fid, to, flags);
            let wait_fd = (control(cq.cast(), FI_GETWAIT, (&raw mut fd).cast()) == 0).then_some(fd);

            let ep = objects.open("fi_endpoint", |out| (ops.endpoint)(domain, info, out, null_mut()))?;
            check("fi_ep_bind", bind(ep.cast(), av.cast(), 0))?;
            check("fi_ep_bind", bind(ep.cast(), cq.cast(), FI_SEND | FI_RECV))?;
            // `shm` names its file after the process's id. If a killed process had that id and left its file, libfabric 1.17 removes
            // the file and says that it is busy. The name is then free.
            let enable = || control(ep.cast(), FI_ENABLE, null_mut());
            let enabled = enable();
            check("fi_enable", if enabled == -libc::EBUSY { enable() } else { enabled })?;
            let (mut name, mut len) = (vec![0u8; MAX_NAME_BYTES], MAX_NAME_BYTES);
            check("fi_getname", ((*(*ep).cm).getname)(ep.cast(), name.as_mut_ptr().cast(), &raw mut len))?;
            name.truncate(len);

            let (registrar, has_rma) =
                (Registrar::new(domain, ep, domain_attributes), (*info).caps & FI_RMA != 0);
            let registered = NonNull::slice_from_raw_parts(slots.cast(), offset_of!(Slots, contexts));
            let access = FI_SEND | FI_RECV | if has_rma { FI_READ } else { 0 };
            let region =
                registrar.needs_descriptors().then(|| registrar.register(registered, access)).transpose()?;
            let descriptor = region.map_or(null_mut(), |region| (*region).mem_desc);
            let workspace = Workspace {
                contexts: (&raw mut (*slots.as_ptr()).rma_contexts).cast(),
                scratch: ((&raw mut (*slots.as_ptr()).scratch).cast(), descriptor),
            };
            // From here on, `stop` closes the endpoint.
            objects.fids.pop();
            let (receives, max_bytes) =
                (RECEIVE_SLOTS.min((*(*info).rx_attr).size.max(1)), (*(*info).ep_attr).max_msg_size);
            let mut endpoint = Self {
                objects,
                fabric,
                av,
                cq,
                ep,
                registrar,
                region,
                descriptor,
                rma: has_rma.then(|| Rma::new(registrar, workspace, traits, max_bytes)),
                wait_fd,
                name,
                max_bytes: SLOT_BYTES.min(max_bytes),
                inject_bytes: (*(*info).tx_attr).inject_size,
                segments_datagrams: traits.segments_datagrams,
                free: (0..SEND_SLOTS).collect(),
                numbers: [0; SEND_SLOTS],
                unposted: (SEND_SLOTS..SEND_SLOTS + receives).collect(),
            };
            endpoint.post_receives().map(|()| endpoint)
        }
    }

    /// Closes the endpoint, which is libfabric's only way to end an operation that is under way. All sends are then refused.
    pub fn stop(&mut self) {
        let (ep, mut rma) = (std::mem::replace(&mut self.ep, null_mut()), self.rma.take());
        let has_loans = rma.as_ref().is_some_and(Rma::has_loans);
        let mut close_regions = || {
            rma.iter_mut().for_each(Rma::close_regions);
            // SAFETY: it is open, and is now forgotten.
            self.region.take().map(|region| unsafe { close(region) });
        };
        // A region that is bound to the endpoint is closed before it, and any other outlives the operations that use it.
        self.registrar.binds().then(&mut close_regions);
        // SAFETY: as above.
        if !ep.is_null() && !unsafe { close(ep) } && has_loans {
            eprintln!("amlink: libfabric cannot close an endpoint that still uses the program's memory");
            std::process::abort();
        }
        close_regions();
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// How much of `len` bytes the next datagram should have.
    pub fn next_len(&self, len: usize) -> usize {
        let len = len.min(self.max_bytes);
        if self.segments_datagrams && SEGMENTED_BYTES.contains(&len) { *SEGMENTED_BYTES.start() } else { len }
    }

    /// `name` is another endpoint's [`Self::name`].
    pub fn insert(&mut self, name: &[u8]) -> io::Result<FabricAddress> {
        // The provider reads as many bytes as its kind of name has, or up to a zero.
        let (mut padded, mut address) = ([0u8; MAX_NAME_BYTES + 1], FI_ADDR_UNSPEC);
        padded.iter_mut().take(MAX_NAME_BYTES).zip(name).for_each(|(to, &from)| *to = from);
        // SAFETY: the table is open, and there is room for one address.
        let inserted = unsafe {
            ((*(*self.av).ops).insert)(self.av, padded.as_ptr().cast(), 1, &raw mut address, 0, null_mut())
        };
        check("fi_av_insert", if inserted == 0 { -libc::EADDRNOTAVAIL } else { inserted })
            .map(|()| FabricAddress(address))
    }

    /// A slot's data and its context.
    fn slot(&self, slot: usize) -> (*mut u8, Context) {
        let slots = self.objects.slots.as_ptr();
        // SAFETY: the allocation is live, the indexes are checked, and no reference is made.
        unsafe { ((&raw mut (*slots).data[slot]).cast(), (&raw mut (*slots).contexts[slot]).cast()) }
    }

    /// The slot that a completion names, if it names one.
    fn slot_of(&self, context: Context) -> Option<usize> {
        Some(context.addr().wrapping_sub(self.slot(0).1.addr()) / size_of::<OperationContext>())
            .filter(|&slot| slot < SLOTS)
    }

    /// Sends `parts` as one datagram, of which no more than [`Self::next_len`] may be given.
    pub fn send<'a>(
        &mut self,
        to: FabricAddress,
        number: usize,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> io::Result<Sent> {
        let Some(&slot) = self.free.last().filter(|_| !self.ep.is_null()) else { return Ok(Sent::Refused) };
        let ((data, context), mut len) = (self.slot(slot), 0);
        for part in parts {
            assert!(part.len() <= self.max_bytes - len);
            // SAFETY: the slot is free, so it is ours, and the part fits.
            unsafe { data.add(len).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            len += part.len();
        }
        let is_injected = len <= self.inject_bytes;
        // SAFETY: the endpoint is open. The slot and its context are not used again before the send has completed.
        let result = unsafe {
            let ops = &*(*self.ep).msg;
            match is_injected {
                true => (ops.inject)(self.ep, data.cast(), len, to.0),
                false => (ops.send)(self.ep, data.cast(), len, self.descriptor, to.0, context),
            }
        };
        match -result as c_int {
            0 if is_injected => Ok(Sent::Injected),
            0 => {
                (self.numbers[slot], _) = (number, self.free.pop());
                Ok(Sent::Started)
            }
            FI_EAGAIN => Ok(Sent::Refused),
            code => Err(error(code)),
        }
    }

    pub fn bytes(&self, datagram: &Datagram) -> &[u8] {
        // SAFETY: the provider has written these bytes, and has no claim on the slot until the datagram has been released.
        unsafe { std::slice::from_raw_parts(self.slot(datagram.slot).0, datagram.len) }
    }

    /// The provider gets the slot back at the next round of progress, which keeps that call off the path of an answer.
    pub fn release(&mut self, datagram: Datagram) {
        self.unposted.push(datagram.slot);
    }

    fn post_receives(&mut self) -> io::Result<()> {
        while let Some(&slot) = self.unposted.last() {
            let (data, context) = self.slot(slot);
            // SAFETY: as in `send`.
            let result = unsafe {
                let receive = (*(*self.ep).msg).recv;
                receive(self.ep, data.cast(), self.max_bytes, self.descriptor, FI_ADDR_UNSPEC, context)
            };
            if result == -FI_EAGAIN as isize {
                break;
            }
            check("fi_recv", result as c_int)?;
            self.unposted.pop();
        }
        Ok(())
    }

    /// Drives the provider, and adds a bounded number of completions. An error means that the endpoint is of no more use.
    pub fn progress(&mut self, completions: &mut Vec<Completion>) -> io::Result<()> {
        if self.ep.is_null() {
            return Ok(());
        }
        self.post_receives()?;
        let mut entries = [const { MaybeUninit::<CqEntry>::uninit() }; RECEIVE_SLOTS];
        // SAFETY: the queue is open, and has this format.
        let count = unsafe { ((*(*self.cq).ops).read)(self.cq, entries.as_mut_ptr().cast(), entries.len()) };
        match -count as c_int {
            FI_EAGAIN => {}
            FI_EAVAIL => completions.extend(self.take_error()),
            _ => check("fi_cq_read", count as c_int)?,
        }
        for entry in &entries[..count.max(0) as usize] {
            // SAFETY: the provider has written so many.
            let CqEntry { op_context, len, .. } = unsafe { entry.assume_init_read() };
            match self.slot_of(op_context) {
                Some(slot @ SEND_SLOTS..) => {
                    completions.push(Completion::Received(Datagram { slot, len: len.min(self.max_bytes) }))
                }
                Some(slot) => completions.push(self.end_send(slot, Ok(()))),
                None => self.rma.iter_mut().for_each(|rma| rma.end_piece(op_context)),
            }
        }
        if let Some(rma) = self.rma.as_mut().filter(|rma| rma.is_busy()) {
            rma.post_waiting(|peer, error| completions.push(Completion::RmaFailed(peer, error)));
        }
        Ok(())
    }

    fn end_send(&mut self, slot: usize, outcome: io::Result<()>) -> Completion {
        self.free.push(slot);
        Completion::Sent(self.numbers[slot], outcome)
    }

    /// A receive fails if its sender has died in mid-datagram, or if a stranger has sent too much. Either way it is posted again.
    #[cold]
    fn take_error(&mut self) -> Option<Completion> {
        // SAFETY: zeros are a valid entry, and ask the provider to keep its own details. Later versions have a longer entry, for
        // which the second leaves room.
        let (count, [entry, _]) = unsafe {
            let mut entries: [CqError; 2] = std::mem::zeroed();
            (((*(*self.cq).ops).readerr)(self.cq, entries.as_mut_ptr(), 0), entries)
        };
        let context = (count == 1).then_some(entry.op_context)?;
        match self.slot_of(context) {
            Some(slot @ SEND_SLOTS..) => self.unposted.push(slot),
            Some(slot) => return Some(self.end_send(slot, Err(error(entry.err)))),
            None => {
                return Some(Completion::RmaFailed(
                    self.rma.as_mut()?.fail_piece(context)?,
                    error(entry.err),
                ));
            }
        }
        None
    }

    /// What becomes readable when there may be a completion, after [`Self::may_sleep`]. Not every provider has one.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the queue owns it, and is open.
        self.wait_fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// False if there is something to do first.
    pub fn may_sleep(&mut self) -> bool {
        let mut cq = self.cq.cast();
        if self.ep.is_null() || self.wait_fd.is_none() {
            return true;
        }
        // SAFETY: the fabric and its queue are open.
        self.post_receives().is_ok()
            && unsafe { ((*(*self.fabric).ops).trywait)(self.fabric, &raw mut cq, 1) } != -FI_EAGAIN
    }

    /// Whether it has work that the descriptor may never tell of.
    pub fn needs_polling(&self) -> bool {
        self.free.len() < SEND_SLOTS
            || !self.unposted.is_empty()
            || self.rma.as_ref().is_some_and(Rma::is_busy)
    }
}

impl Drop for FabricEndpoint {
    fn drop(&mut self) {
        self.stop();
    }
}
