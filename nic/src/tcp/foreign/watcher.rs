//! The thread that turns news on a link into a ring of the bell, since a job's own threads sleep on that.
//!
//! It publishes its news, fences, and rings; a sleeper prepares its bell with a fence, and runs the step once more. So one
//! sees the other, on Arm as on x86. The list itself is under a lock.

use crate::fabric::Fabric;
use crate::tcp::poller;
use crate::thread::{SMALL_STACK_BYTES, spawn};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::*, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

const STOP: u64 = u64::MAX;
const TEND_PERIOD_MILLIS: libc::c_long = 1000;

#[derive(Default)]
pub struct News {
    /// The links that have become readable or writable.
    pub ready: std::collections::BTreeSet<usize>,
    pub is_time_to_tend: bool,
}

struct Shared {
    poller: OwnedFd,
    news: Mutex<News>,
    has_news: AtomicBool,
}

pub struct Watcher {
    shared: Arc<Shared>,
    stop: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl Shared {
    fn keep_watch(&self, fabric: &Fabric, endpoint: usize) {
        let (mut events, mut tended) = ([const { MaybeUninit::uninit() }; 64], Instant::now());
        loop {
            let events = poller::ready(&self.poller, &mut events, TEND_PERIOD_MILLIS);
            if events.iter().any(|event| event.data.u64() == STOP) {
                return;
            }
            let mut news = self.news.lock().unwrap_or_else(PoisonError::into_inner);
            news.ready.extend(events.iter().map(|event| event.data.u64() as usize));
            if tended.elapsed().as_secs() > 0 {
                (news.is_time_to_tend, tended) = (true, Instant::now());
            }
            self.has_news.store(true, Relaxed);
            drop(news);
            fence(SeqCst);
            fabric.bell(endpoint).ring();
        }
    }
}

impl Watcher {
    pub fn start(fabric: Arc<Fabric>, endpoint: usize) -> io::Result<Self> {
        let (poller, stop) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
        epoll::add(&poller, &stop, EventData::new_u64(STOP), EventFlags::IN)?;
        let shared = Arc::new(Shared { poller, news: Mutex::default(), has_news: AtomicBool::new(false) });
        let (name, theirs) = (format!("links-{endpoint}"), shared.clone());
        let thread = spawn(name, SMALL_STACK_BYTES, move || theirs.keep_watch(&fabric, endpoint))?;
        Ok(Self { shared, stop, thread: Some(thread) })
    }

    /// It tells of each change once, so the socket must then be read until it is empty.
    pub fn watch(&self, socket: &OwnedFd, link: usize) -> io::Result<()> {
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        Ok(epoll::add(&self.shared.poller, socket, EventData::new_u64(link as u64), changes)?)
    }

    pub fn take(&self) -> News {
        if !self.shared.has_news.load(Relaxed) {
            return News::default();
        }
        let mut news = self.shared.news.lock().unwrap_or_else(PoisonError::into_inner);
        self.shared.has_news.store(false, Relaxed);
        std::mem::take(&mut news)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        rustix::io::write(&self.stop, &1u64.to_ne_bytes()).expect("its count is zero");
        self.thread.take().map(JoinHandle::join);
    }
}
