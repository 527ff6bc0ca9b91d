//! One rank's end of every queue, and how its threads sleep.

pub mod inbound;
pub mod outbound;
mod rings;
mod traffic;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, epoll, poll};
use rustix::fd::AsFd;

use crate::net::Network;
use crate::node::layout::EndpointState;
use crate::{Doorbell, Inbound, Lane, NodeSegment, Outbound, ProgressRequest, Sleeper, Status, WaitKey};

/// The longest sleep on a network, because someone must look for dead links.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// A member of a node, with its network once it has one.
pub struct Endpoint {
    shm: Arc<NodeSegment>,
    id: usize,
    /// Two parts of the node segment that every step and every wait reads. Finding one takes several loads and checks.
    status: NonNull<Status>,
    state: NonNull<EndpointState>,

    /// The network, and an `epoll` for each `Sleeper` that watches that sleeper's wake-up descriptor.
    network: OnceLock<(Box<dyn Network>, [OwnedFd; 2])>,
    /// The peers of other jobs that it has not forgotten. Without any, a job on one node leaves its network alone.
    remote_peers: AtomicUsize,
}

// SAFETY: its pointers lead to atomics in the node segment, which it keeps mapped.
unsafe impl Send for Endpoint {}
// SAFETY: as above.
unsafe impl Sync for Endpoint {}

/// An endpoint's queues.
pub struct Queues {
    /// The sending sides, in the order of [`Lane`].
    pub outbound: [Outbound; 3],
    /// The receiving side.
    pub inbound: Inbound,
}

impl Endpoint {
    /// Makes an endpoint, which must be given a network before it sends to another node.
    pub fn new(shm: &Arc<NodeSegment>, id: usize) -> Arc<Self> {
        let (status, state) = (shm.status().into(), shm.state(id).into());
        Arc::new(Self {
            shm: shm.clone(),
            id,
            status,
            state,
            network: OnceLock::new(),
            remote_peers: 0.into(),
        })
    }

    /// Its number in the job.
    pub fn id(&self) -> usize {
        self.id
    }

    /// Its node's shared memory.
    pub fn shm(&self) -> &NodeSegment {
        &self.shm
    }

    /// The state of the job.
    #[inline(always)]
    pub fn status(&self) -> &Status {
        // SAFETY: we keep the node segment mapped.
        unsafe { self.status.as_ref() }
    }

    #[inline(always)]
    fn state(&self) -> &EndpointState {
        // SAFETY: we keep the node segment mapped.
        unsafe { self.state.as_ref() }
    }

    /// This endpoint's [`NodeSegment::presence`].
    #[inline(always)]
    pub fn presence(&self) -> &AtomicU32 {
        &self.state().presence
    }

    /// Sets this endpoint's [`NodeSegment::has_backlog`].
    #[inline(always)]
    pub fn show_backlog(&self, has_backlog: bool) {
        let shown = &self.state().progress.has_backlog;
        if shown.load(Relaxed) != has_backlog {
            shown.store(has_backlog, Relaxed);
        }
    }

    /// Claims its queues. Only the first caller in the job gets them.
    pub fn queues(self: &Arc<Self>) -> io::Result<Queues> {
        if self.state().claimed.swap(true, Relaxed) {
            return Err(io::Error::other(format!("two processes claim to be rank {}", self.id)));
        }
        // SAFETY: the flag lets one caller in the job get here for this endpoint.
        unsafe {
            Ok(Queues {
                outbound: Lane::ALL.map(|lane| Outbound::new(self, lane)),
                inbound: Inbound::new(self),
            })
        }
    }

    /// Gives it the network that `start` makes, unless it has one.
    pub fn attach(&self, start: impl FnOnce() -> io::Result<Box<dyn Network>>) -> io::Result<&dyn Network> {
        if self.network.get().is_none() {
            let [program, coprocessor] = self.bell().wake_fds().0.each_ref().map(|event| {
                let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
                epoll::add(
                    &poller,
                    event,
                    epoll::EventData::new_u64(0),
                    epoll::EventFlags::IN | epoll::EventFlags::ET,
                )
                .map(|()| poller)
            });
            // A thread that arms this bell sleeps by the other, so it is always to be signalled.
            self.shm.transmit_bell(self.id).bell().use_descriptors();
            let attached = (start()?, [program?, coprocessor?]);
            self.network.get_or_init(|| attached);
        }
        Ok(&*self.network.get().expect("it has just been set").0)
    }

    /// The endpoint's network, for as long as that leads to any peer.
    #[inline]
    pub fn network(&self) -> Option<&dyn Network> {
        let (network, _) = self.network.get()?;
        (!self.shm.node.is_whole() || self.has_remote_peers()).then_some(&**network)
    }

    /// Whether any process of another job is a peer.
    #[inline]
    pub fn has_remote_peers(&self) -> bool {
        self.remote_peers.load(Relaxed) > 0
    }

    /// Its doorbell.
    #[inline]
    pub fn bell(&self) -> Doorbell<'_> {
        self.shm.bell(self.id)
    }

    /// The request that woke its co-processor, or an empty one.
    pub fn take_progress_request(&self) -> ProgressRequest {
        bytemuck::cast(self.state().progress.request.swap(0, Relaxed))
    }

    /// Sleeps until a wake-up that came after `key`, or for `limit`. Returns false if the time ran out.
    ///
    /// With a network it sleeps for at most a second, and one thread of each kind may sleep here at a time. If the thread
    /// `listens`, whatever arrives ends the sleep. If a co-processor does not listen, a request for progress ends it.
    pub fn sleep(&self, key: WaitKey, listens: bool, limit: Option<Duration>) -> bool {
        let (bell, who) = (self.bell().bell(), key.sleeper());
        let Some((network, (_, pollers))) = self.network().zip(self.network.get()) else {
            return bell.sleep(key, limit);
        };
        if !bell.may_sleep_on_descriptors(key) {
            return true;
        }
        let (own, takes_requests) = (pollers[who as usize].as_fd(), !listens && who == Sleeper::Coprocessor);
        let is_wanted = takes_requests || (listens && !self.status().has_failed());
        let second = network.descriptor(takes_requests).filter(|_| is_wanted);
        let mut watched =
            [own, second.unwrap_or(own)].map(|one| PollFd::from_borrowed_fd(one, PollFlags::IN));
        let nap = (is_wanted && !takes_requests).then(|| network.prepare_to_sleep()).flatten();
        let limit = [limit, nap].into_iter().flatten().fold(LONGEST_SLEEP, Duration::min).try_into().ok();
        let mut woken = poll(&mut watched[..1 + usize::from(second.is_some())], limit.as_ref()) != Ok(0);
        if takes_requests && !watched[1].revents().is_empty() {
            match network.take_progress_request() {
                Some(request) => self.state().progress.request.store(bytemuck::cast(request), Relaxed),
                // A stranger can then take the core from the rank no more often than the tick does.
                None => woken = poll(&mut watched[..1], limit.as_ref()) != Ok(0),
            }
        }
        if !watched[0].revents().is_empty() {
            crate::os::poller::ready(&pollers[who as usize], &mut [MaybeUninit::uninit()]);
        }
        fence(SeqCst);
        woken
    }
}
