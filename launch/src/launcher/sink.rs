//! Writes the launcher's own streams without blocking, so that a slow reader delays no signal, request or time limit.
//!
//! The descriptors are shared with other processes, so they cannot be made non-blocking. A pipe that polls as writable takes
//! `PIPE_BUF` bytes at once (pipe(7)), and so that is the most in one write.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;
use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;

/// While this much waits to be written, the ranks' pipes are not read.
const QUEUE_BYTES: usize = 256 << 10;

/// Where one of a job's streams goes.
#[derive(Debug)]
pub enum Sink<'a> {
    /// To a terminal, pipe or file.
    Descriptor(BorrowedFd<'a>),
    /// To the end of this vector.
    Memory(&'a mut Vec<u8>),
}

/// Both streams share one queue, because they may be the same pipe.
pub struct Queue<'a> {
    /// Standard output, and then standard error.
    sinks: [Sink<'a>; 2],
    texts: VecDeque<(usize, Vec<u8>)>,
    /// How much of the first text has been written.
    written: usize,
    bytes: usize,
    has_failed: [bool; 2],
    /// The first failure that the event loop has not taken yet. A stream that has failed gets nothing more.
    pub error: Option<io::Error>,
}

/// Writes what fits, and returns its length.
fn write_some(descriptor: BorrowedFd<'_>, mut text: &[u8], is_file: bool) -> rustix::io::Result<usize> {
    if !is_file {
        if poll(&mut [PollFd::from_borrowed_fd(descriptor, PollFlags::OUT)], Some(&Timespec::default()))? == 0
        {
            return Ok(0);
        }
        let most = &text[..text.len().min(libc::PIPE_BUF)];
        // Ending at a newline keeps lines whole among other writers to the pipe.
        text = most.iter().rposition(|&byte| byte == b'\n').map_or(most, |at| &most[..=at]);
    }
    rustix::io::write(descriptor, text)
}

impl<'a> Queue<'a> {
    pub fn new(sinks: [Sink<'a>; 2]) -> Self {
        Self { sinks, texts: VecDeque::new(), written: 0, bytes: 0, has_failed: [false; 2], error: None }
    }

    fn descriptor(&self, stream: usize) -> Option<BorrowedFd<'_>> {
        if let Sink::Descriptor(descriptor) = self.sinks[stream] { Some(descriptor) } else { None }
    }

    pub fn is_one_file(&self) -> bool {
        let identity = |stream| fstat(self.descriptor(stream)?).ok().map(|file| (file.st_dev, file.st_ino));
        identity(0).is_some() && identity(0) == identity(1)
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= QUEUE_BYTES
    }

    /// The descriptor that the queue waits for.
    pub fn blocked_on(&self) -> Option<BorrowedFd<'_>> {
        self.descriptor(self.texts.front()?.0)
    }

    pub fn push(&mut self, stream: usize, text: Vec<u8>) {
        match &mut self.sinks[stream] {
            Sink::Memory(all) => all.extend(text),
            Sink::Descriptor(_) => {
                self.bytes += text.len();
                self.texts.push_back((stream, text));
            }
        }
    }

    /// Writes as much as the readers take now.
    pub fn write(&mut self) {
        while let Some((&(stream, ref text), descriptor)) = self.texts.front().zip(self.blocked_on()) {
            let is_file = fstat(descriptor).is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_file());
            let (mut written, mut error) = (self.written, None);
            while written < text.len() && error.is_none() && !self.has_failed[stream] {
                match write_some(descriptor, &text[written..], is_file) {
                    Ok(0) | Err(Errno::AGAIN | Errno::INTR) => return self.written = written,
                    Ok(len) => written += len,
                    Err(failure) => error = Some(failure.into()),
                }
            }
            (self.bytes, self.written) = (self.bytes - text.len(), 0);
            self.has_failed[stream] |= error.is_some();
            self.error = self.error.take().or(error);
            self.texts.pop_front();
        }
    }
}
