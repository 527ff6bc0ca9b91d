//! Whether the job has failed, and why.

use std::io::Write;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::time::{Duration, Instant};

const NOTE_BYTES: usize = 2044;

/// A short text in shared memory, with one writer. A reader that races with it may get a mixture.
#[repr(C)]
pub struct Note {
    len: AtomicU32,
    bytes: [AtomicU8; NOTE_BYTES],
}

impl Note {
    /// Replaces the text, cut to about 2 KiB. It allocates nothing.
    pub fn write(&self, text: impl std::fmt::Display) {
        let mut buffer = std::io::Cursor::new([0; NOTE_BYTES]);
        // The write fails only once the buffer is full.
        let _ = write!(buffer, "{text}");
        let len = buffer.position() as usize;
        self.bytes.iter().zip(&buffer.get_ref()[..len]).for_each(|(to, &byte)| to.store(byte, Relaxed));
        self.len.store(len as u32, Release);
    }

    /// The text last written.
    pub fn read(&self) -> String {
        let len = self.len.load(Acquire) as usize;
        let bytes: Vec<u8> = self.bytes.iter().take(len).map(|byte| byte.load(Relaxed)).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// The job's state. Senders read its first word on every send, and it is rarely written.
#[repr(C)]
pub struct Status {
    has_failed: AtomicBool,
    /// The first endpoint to fail, plus one.
    culprit: AtomicU32,
    code: AtomicU32,
    cause: Note,
}

impl Status {
    /// Whether a failure has been published.
    #[inline(always)]
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Records a failure unless there is one already. The first caller alone runs `announce`, before any
    /// other endpoint can see the failure. Every caller sees it once this returns.
    pub fn fail(&self, endpoint: usize, code: u32, cause: &str, announce: impl FnOnce()) {
        if self.culprit.compare_exchange(0, endpoint as u32 + 1, Relaxed, Relaxed).is_ok() {
            self.code.store(code, Relaxed);
            self.cause.write(cause);
            announce();
        } else {
            // The first may be killed before it has finished.
            let start = Instant::now();
            while !self.has_failed() && start.elapsed() < Duration::from_secs(1) {
                std::thread::yield_now();
            }
        }
        self.has_failed.store(true, SeqCst);
    }

    /// The endpoint, code and cause of the first failure.
    pub fn failure(&self) -> Option<(usize, u32, String)> {
        self.has_failed
            .load(Acquire)
            .then(|| (self.culprit.load(Relaxed) as usize - 1, self.code.load(Relaxed), self.cause.read()))
    }
}
