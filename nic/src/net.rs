//! Networks: how an endpoint reaches those that do not share its memory.
//!
//! A sender writes a busy peer's records into a ring, as it does for a neighbour. Whoever runs the step hands all that is there to the
//! [`Network`], so batching needs no flush call, and there is one dynamic call for each batch. A network also carries
//! *control messages*, which need no handler. The layer above builds its barriers from them.

pub mod ofi;
pub mod rdma;
pub mod sim;
mod stream;
pub mod tcp;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rdma::Rdma;
pub(crate) use stream::frame::PIECE_BYTES;

use crate::queue::consumer::RingConsumer;
use crate::{Lane, NodeSegment, ProgressRequest, ReceiveQueue, Secret};

/// Where an endpoint can be reached. Only its own kind of network gives the text a meaning.
pub type Address = String;

/// Looks up where one of the job's endpoints listens. It may wait for the launcher, but not for any rank.
pub type Directory = Arc<dyn Fn(usize) -> io::Result<Address> + Send + Sync>;

/// A peer of another job whose connection has ended, and why, unless that was in good order.
pub type Ended = (usize, Result<(), String>);

/// What an endpoint needs to reach the others.
pub struct Config {
    /// The endpoint's node.
    pub shm: Arc<NodeSegment>,
    /// The endpoint's number in its job.
    pub endpoint: usize,
    /// Where the job's other endpoints listen.
    pub directory: Directory,
    /// The connections to keep open. Up to twice as many exist while some open and close.
    pub connections: usize,
    /// What they prove that they know.
    pub secret: Secret,
    /// How long a peer's host may be silent.
    pub link_timeout: Duration,
    /// Whether the program's threads may hand long records to the kernel themselves.
    pub program_sends: bool,
    /// Called on a fault. The function must publish the job's failure on the node, and must not call the network.
    pub report: Box<dyn Fn(Fault) + Send + Sync>,
}

/// Why the job cannot go on.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields' names say it")]
pub enum Fault {
    /// A peer says that it has failed, or that another endpoint has.
    Told { culprit: usize, code: u32, cause: String },
    /// A connection ended or could not be made. `TimedOut` means that the link timeout has passed.
    Lost { peer: usize, address: String, error: io::Error },
    /// The kernel refuses this endpoint's listener, or its provider has stopped working.
    CannotAccept(io::Error),
}

/// Whether the job waits for a control message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The job waits for the message, so it counts as traffic.
    Awaited,
    /// The message only asks or tells how the job is doing, and may be lost.
    BestEffort,
}

/// The data of a long record.
pub enum Body<'a> {
    /// Bytes that the network may send from where they are.
    Slice(&'a [u8]),
    /// The length of the data, and a function that fills a buffer from the start of the data.
    Copied(usize, &'a mut dyn FnMut(&mut [u8])),
}

/// What quiescence and the search for deadlocks need to know of a network. Each sum wraps, and leaves out other jobs.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    /// The bytes of the records that it has queued for other nodes.
    pub queued: u64,
    /// The bytes that it has taken from the endpoint's rings.
    pub gathered: u64,
    /// The bytes that have been consumed from its inboxes.
    pub consumed: u64,
    /// The frames sent less those received, without best-effort ones. The job's sum is the number in flight.
    pub balance: u64,
    /// The control messages that it has been given to send.
    pub control_messages: u64,
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, more: Self) {
        self.queued = self.queued.wrapping_add(more.queued);
        self.gathered = self.gathered.wrapping_add(more.gathered);
        self.consumed = self.consumed.wrapping_add(more.consumed);
        self.balance = self.balance.wrapping_add(more.balance);
        self.control_messages += more.control_messages;
    }
}

/// One endpoint's connections. Each opens on its first use, and carries all three lanes. If there are too many, some that
/// have been idle are closed until they are used again. Nothing but `close` waits for another rank.
pub trait Network: Send + Sync {
    /// What its sends and receives run on, as a setting spells it.
    fn back_end(&self) -> &'static str;
    /// Connects to an endpoint that is to send first, so that its death is noticed even if it never does.
    fn connect(&self, to: usize);
    /// Starts to send what a lane's ring to `to` holds.
    fn open(&self, to: usize, lane: Lane, ring: RingConsumer);

    /// Lets go of that ring, which is empty.
    fn close_ring(&self, to: usize, lane: Lane);

    /// Queues a short record for a peer that has no ring, with the payload that `fill` writes. If it has no room, the endpoint's bell
    /// rings when there may be some.
    fn push(&self, to: usize, lane: Lane, header: u64, fill: &mut dyn FnMut(&mut [u8])) -> bool;
    /// Queues a long record behind all that is in that ring, and returns how much of the body it took. If it has no room, the
    /// endpoint's bell rings when there may be some.
    fn push_long(&self, to: usize, lane: Lane, tag: u64, head: &[u8], body: Body<'_>) -> Option<usize>;
    /// Sends what has been queued, as far as it can go now. After a failure, that is the news of it.
    fn transmit(&self);
    /// Transmits, and takes in a bounded amount of what has arrived. True if anything moved.
    fn exchange(&self, receive_queues: &mut Vec<ReceiveQueue>) -> bool;
    /// After records have been consumed: gives their senders credit, takes away the queues that are empty, and transmits.
    /// True if anything moved.
    fn answer(&self, receive_queues: &mut Vec<ReceiveQueue>) -> bool;
    /// A number that changes whenever `exchange` begins by sending what another thread had queued.
    fn transmissions(&self) -> u64;

    /// Sends a control message of 1 byte to 256 KiB. Those to one endpoint stay in order, and that connection stays open.
    fn post(&self, to: usize, urgency: Urgency, message: &[u8]);
    /// Takes the first control message that is `wanted`, with its sender. The arrival of one wakes the program's threads.
    fn collect(&self, wanted: &dyn Fn(usize, &[u8]) -> bool) -> Option<(usize, Vec<u8>)>;
    /// Whether every connection that the job needs is open, and every awaited control message has left.
    fn is_settled(&self) -> bool;
    /// The counters that quiescence and the search for deadlocks read.
    fn counters(&self) -> Counters;

    /// Asks the co-processor of `to` to run the step; or, with no `to`, those of some endpoints that have been sent records
    /// since they were last asked. True if a request went out.
    fn request_progress(&self, to: Option<usize>, request: ProgressRequest) -> bool;
    /// Takes one such request from another endpoint.
    fn take_progress_request(&self) -> Option<ProgressRequest>;
    /// What becomes readable when `exchange` has work; or else, `for_requests`, when a request for progress has come.
    fn descriptor(&self, for_requests: bool) -> Option<BorrowedFd<'_>>;
    /// For a thread that is about to sleep until `exchange` has work: how long it may, if the descriptor might not tell it.
    fn prepare_to_sleep(&self) -> Option<Duration>;

    /// Lends `visit` the network's RDMA, if it has any.
    fn with_rdma(&self, visit: &mut dyn FnMut(&mut dyn Rdma));

    /// Takes a [`Connection`] to a process of another job, as that of `peer`. If `peer` has one already, this one is only read.
    fn adopt(&self, peer: usize, connection: OwnedFd) -> io::Result<()>;
    /// Ends the connection to such a peer, after all that is in its ring.
    fn disconnect(&self, peer: usize);
    /// Forgets one such peer whose connection has ended and whose records have all been consumed, and returns it.
    fn take_ended(&self, receive_queues: &mut Vec<ReceiveQueue>) -> Option<Ended>;
    /// Ends every connection, once all that was sent on it has arrived. If the job has failed, it waits only briefly. After this, the
    /// network touches no memory by RDMA.
    fn close(&self, receive_queues: &mut Vec<ReceiveQueue>);
}

/// A network whose endpoint has an address, but does not yet know the others'.
pub trait Listener {
    /// What the others need to reach it.
    fn address(&self) -> Address;
    /// Starts the network.
    fn start(self: Box<Self>, config: Config) -> io::Result<Box<dyn Network>>;
}

/// Makes connections between the processes of two jobs, which are numbered and share a secret. Nothing here waits.
pub trait Connector: Send {
    /// Where it listens, if it does.
    fn address(&self) -> Option<SocketAddr>;
    /// Gives it this process's number, an address for every process, and the secret. Only addresses that are dialled matter.
    fn introduce(&mut self, number: usize, addresses: &[SocketAddr], secret: Secret);
    /// Starts to connect.
    fn dial(&mut self, to: usize) -> io::Result<()>;
    /// The next connection whose other end has proved itself, with that end's number.
    fn advance(&mut self) -> io::Result<Option<(usize, Box<dyn Connection>)>>;
}

/// A connection from a [`Connector`]. Leaders use it to exchange messages, and other processes give it to their networks.
pub trait Connection {
    /// Begins an exchange.
    fn say(&mut self, message: &[u8]);
    /// What the other end has said, once both ends have finished.
    fn advance(&mut self) -> io::Result<Option<Vec<u8>>>;
    /// What [`Network::adopt`] takes.
    fn into_descriptor(self: Box<Self>) -> OwnedFd;
}
