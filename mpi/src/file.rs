//! Files that a communicator's ranks open together. Input and output never run in a handler.

pub mod access;
mod disk;
mod gather;
pub mod immediate;
mod thread;
mod view;

use std::cell::{Cell, RefCell};
use std::io::{ErrorKind, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use amlink_am::internal::worker;
use amlink_nic::file;
use disk::{Disk, refused};
use thread::IoThread;
use view::View;

use crate::{Buffer, BufferMut, Communicator, Datatype, ErrorClass, Group, Lock, Op, Result, Status, Window};

/// How a file is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Mode {
    reads: bool,
    writes: bool,
    creates: bool,
    is_exclusive: bool,
    appends: bool,
    deletes: bool,
    /// Those of a file that is made, before the process's mask is applied.
    pub(crate) permissions: Option<u32>,
}

impl Mode {
    /// For reading.
    pub fn read_only() -> Self {
        Self { reads: true, ..Self::default() }
    }

    /// For writing.
    pub fn write_only() -> Self {
        Self { writes: true, ..Self::default() }
    }

    /// For both.
    pub fn read_write() -> Self {
        Self { reads: true, ..Self::write_only() }
    }

    /// Makes it if it does not exist. One that does is not emptied.
    pub fn create(self) -> Self {
        Self { creates: true, ..self }
    }

    /// Makes it, and refuses one that exists.
    pub fn create_new(self) -> Self {
        Self { is_exclusive: true, ..self.create() }
    }

    /// Starts the pointers at its end.
    pub fn append(self) -> Self {
        Self { appends: true, ..self }
    }

    /// Deletes it in [`File::close`].
    pub fn delete_on_close(self) -> Self {
        Self { deletes: true, ..self }
    }
}

/// Where an access starts, in elements of the view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// At this offset.
    At(u64),
    /// At this rank's own pointer, which moves past it.
    Individual,
    /// At the pointer that all ranks share, which moves past it. In a collective access, ranks take turns in their order.
    Shared,
}

/// A file that is open at all of a communicator's ranks. Its bytes are as they are in memory.
///
/// ```
/// use amlink_mpi::{Equivalence, Mode, Pointer};
///
/// amlink_mpi::run(|world| {
///     let path = std::env::temp_dir().join(format!("ranks-{}", std::process::id()));
///     let file = world.open_file(path, Mode::read_write().create().delete_on_close())?;
///     file.set_view(0, &u64::equivalent_datatype(), &u64::equivalent_datatype())?;
///     let rank = world.rank() as u64;
///     file.write_all(Pointer::At(rank), &rank)?;
///     assert_eq!(file.size()?, 8 * world.size() as u64);
///     file.close()
/// })?;
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
///
/// # Errors
/// What the system refuses has its class, such as [`ErrorClass::NoSpace`] or [`ErrorClass::NoSuchFile`], and is otherwise
/// [`ErrorClass::Io`]. A collective method that fails at one rank fails at all.
pub struct File<'r> {
    communicator: Communicator<'r>,
    disk: Arc<Disk>,
    /// Absent if any rank has no offload.
    io_thread: Option<IoThread>,
    /// What this rank would send in one round of a collective write. With 0, each rank writes by itself.
    pub(crate) round_bytes: Cell<usize>,
    mode: Mode,
    view: RefCell<View>,
    pointer: Cell<u64>,
    /// Rank 0's one element is the shared pointer, and its lock is that of atomic mode.
    shared: Window<'r, u64>,
    /// A rank can ask for that lock only once at a time, so its threads take turns: the turns taken, and those finished.
    turns: [Cell<u64>; 2],
    is_atomic: Cell<bool>,
}

/// # Files
impl<'r> Communicator<'r> {
    /// Collective. Opens a file, whose view is then all its bytes.
    ///
    /// # Errors
    /// As [`File`]; and [`ErrorClass::Amode`] if a file only for reading is to be made.
    #[track_caller]
    pub fn open_file(&self, path: impl AsRef<Path>, mode: Mode) -> Result<File<'r>> {
        self.require_one_group("opening a file")?;
        let (path, communicator) = (path.as_ref(), self.with_team(self.peers().clone(), None)?);
        let open = |is_first: bool| {
            if !mode.writes && (mode.creates || !mode.reads) {
                return Err(ErrorClass::Amode
                    .because("a file must be opened for reading or writing, and for writing to be made"));
            }
            let mut options = std::fs::File::options();
            options
                .read(mode.reads)
                .write(mode.writes)
                .create(is_first && mode.creates)
                .create_new(is_first && mode.is_exclusive)
                .mode(mode.permissions.unwrap_or(0o666));
            let opened = options.open(path).and_then(|file| match file.metadata()? {
                found if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
                found => Ok((file, if mode.appends { found.len() } else { 0 }, std::path::absolute(path)?)),
            });
            opened.map_err(|error| refused("open", path, &error))
        };
        let first = communicator.agree((self.rank() == 0).then(|| open(true)).transpose())?;
        let (file, start, path) = communicator.agree(first.map_or_else(|| open(false), Ok))?;
        let (shared, view, is_atomic) =
            (communicator.allocate_window(1)?, RefCell::default(), Cell::new(false));
        let file = File {
            io_thread: IoThread::new(&communicator)?,
            communicator,
            disk: Arc::new(Disk { file, path }),
            round_bytes: gather::ROUND_BYTES.into(),
            mode,
            view,
            pointer: Cell::new(start),
            shared,
            turns: Default::default(),
            is_atomic,
        };
        file.set_shared(|| Ok(start)).map(|()| file)
    }
}

impl File<'_> {
    /// Deletes a file. It is not collective.
    pub fn delete(path: impl AsRef<Path>) -> Result<()> {
        std::fs::remove_file(&path).map_err(|error| refused("delete", path.as_ref(), &error))
    }

    /// Waits until the I/O thread has made the accesses that it was given.
    pub(crate) fn drain(&self) {
        self.io_thread.iter().for_each(IoThread::drain);
    }

    /// The file itself, with no access under way.
    fn disk(&self) -> &Disk {
        self.drain();
        &self.disk
    }

    /// Collective. Lets rank 0 act, once all have come, and before any goes on.
    #[track_caller]
    fn at_first(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        self.drain();
        self.communicator.team.barrier()?;
        self.communicator.agree(if self.communicator.rank() == 0 { act() } else { Ok(()) })
    }

    #[track_caller]
    fn set_shared(&self, position: impl FnOnce() -> Result<u64>) -> Result<()> {
        self.at_first(|| self.shared.write_local(0, &[position()?]))
    }

    fn require_writing(&self) -> Result<()> {
        if self.mode.writes {
            Ok(())
        } else {
            Err(ErrorClass::ReadOnly.because("the file is open only for reading"))
        }
    }

    /// Its ranks.
    pub fn group(&self) -> &Group {
        self.communicator.group()
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.disk.explain("measure", self.disk().file.metadata()).map(|found| found.len())
    }

    /// Collective. Cuts or lengthens it.
    #[track_caller]
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.at_first(|| {
            self.require_writing().and_then(|()| self.disk.explain("resize", self.disk().file.set_len(bytes)))
        })
    }

    /// Collective. Makes sure that its first `bytes` have room on the disk.
    #[track_caller]
    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        let allocate = || match file::allocate(self.disk().file.as_fd(), 0..bytes) {
            // Without the file system's help, that reads what the file has. If it is open only for writing, the rest gets room.
            Err(error) if error.raw_os_error() == Some(libc::EBADF) => {
                file::allocate(self.disk().file.as_fd(), self.disk().file.metadata()?.len()..bytes)
            }
            allocated => allocated,
        };
        self.at_first(|| self.require_writing().and_then(|()| self.disk.explain("make room in", allocate())))
    }

    /// Collective. Waits until what has been written is on the disk.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.communicator.agree(self.disk.explain("write", self.disk().file.sync_data()))
    }

    /// Collective. In atomic mode, accesses exclude each other.
    #[track_caller]
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        self.is_atomic.set(is_atomic);
        Ok(self.communicator.team.barrier()?)
    }

    /// Whether it is in that mode.
    pub fn is_atomic(&self) -> bool {
        self.is_atomic.get()
    }

    /// Collective. Makes this rank see the bytes of `filetype`, over and over from `displacement`, and count offsets in items
    /// of `element`. Both pointers go to 0.
    ///
    /// # Errors
    /// [`ErrorClass::Type`] unless the filetype is made of such elements. They must lie in order, and may overlap
    /// only if the file is open only for reading.
    #[track_caller]
    pub fn set_view(&self, displacement: u64, element: &Datatype, filetype: &Datatype) -> Result<()> {
        self.view.replace(self.communicator.agree(View::new(
            displacement,
            element,
            filetype,
            self.mode.writes,
        ))?);
        self.pointer.set(0);
        self.set_shared(|| Ok(0))
    }

    /// Those three.
    pub fn view(&self) -> (u64, Datatype, Datatype) {
        let View { displacement, element, tile, .. } = self.view.borrow().clone();
        (displacement, element, tile)
    }

    /// The offset of a pointer.
    pub fn position(&self, pointer: Pointer) -> Result<u64> {
        match pointer {
            Pointer::At(offset) => Ok(offset),
            Pointer::Individual => Ok(self.pointer.get()),
            Pointer::Shared => self.advance_shared(0),
        }
    }

    /// Runs `act` under the lock of the shared pointer.
    fn locked<T>(&self, lock: Lock, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let [taken, finished] = &self.turns;
        let turn = taken.replace(taken.get() + 1);
        if finished.get() != turn {
            let look = || Ok((finished.get() == turn).then_some(()));
            worker(self.communicator.job_rank())
                .wait_for_memory("another thread's access to a file", look)?;
        }
        let outcome = self.shared.lock(0, lock).and_then(|()| {
            let outcome = act();
            self.shared.unlock(0).and(outcome)
        });
        finished.set(turn + 1);
        outcome
    }

    fn advance_shared(&self, elements: u64) -> Result<u64> {
        self.locked(Lock::Shared, || self.shared.at(0, 0).fetch_and_op(elements, Op::Sum))
    }

    /// Where in the file an offset of the view is.
    pub fn byte_offset(&self, offset: u64) -> Result<u64> {
        let view = self.view.borrow();
        let start = offset.saturating_mul(view.element.size() as u64);
        view.check(start, 1).map(|()| view.place(start))
    }

    fn sought(&self, pointer: Pointer, to: SeekFrom) -> Result<u64> {
        let (from, by) = match to {
            SeekFrom::Start(offset) => (offset, 0),
            SeekFrom::Current(by) => (self.position(pointer)?, by),
            SeekFrom::End(by) => {
                let (view, size) = (self.view.borrow(), self.size()?);
                let tiles = size.saturating_sub(view.displacement).div_ceil(view.tile.extent().max(1) as u64);
                let most = (tiles as usize).saturating_mul(view.tile.size());
                view.check(0, most)?;
                (view.before(0, most, size).div_ceil(view.element.size()) as u64, by)
            }
        };
        from.checked_add_signed(by)
            .ok_or_else(|| ErrorClass::Arg.because("a pointer cannot go before the start of the view"))
    }

    /// Moves this rank's own pointer.
    ///
    /// # Errors
    /// [`ErrorClass::Arg`] for a place before the view's start.
    pub fn seek(&self, to: SeekFrom) -> Result<()> {
        self.sought(Pointer::Individual, to).map(|offset| self.pointer.set(offset))
    }

    /// Collective. The same for the shared pointer.
    #[track_caller]
    pub fn seek_shared(&self, to: SeekFrom) -> Result<()> {
        self.set_shared(|| self.sought(Pointer::Shared, to))
    }

    /// Reads. The status counts fewer bytes than the buffer has only at the file's end.
    pub fn read_into(&self, from: Pointer, buffer: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        access::read(self, from, false, &mut buffer.lend_mut()?)
    }

    /// Collective. The same.
    pub fn read_all_into(&self, from: Pointer, buffer: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        access::read(self, from, true, &mut buffer.lend_mut()?)
    }

    /// Writes all of a buffer, with a system call for each run of the view.
    pub fn write(&self, to: Pointer, buffer: &(impl Buffer + ?Sized)) -> Result<Status> {
        access::write(self, to, false, &buffer.lend()?)
    }

    /// Collective. The same, but the ranks' small runs are gathered into large ones.
    pub fn write_all(&self, to: Pointer, buffer: &(impl Buffer + ?Sized)) -> Result<Status> {
        access::write(self, to, true, &buffer.lend()?)
    }

    /// Collective. Closes it at every rank before any goes on. A network file system may report a failed write only here.
    ///
    /// Dropping it also closes it, but reports nothing, and keeps a little shared memory until the job ends.
    #[track_caller]
    pub fn close(self) -> Result<()> {
        let Self { communicator, disk, io_thread, mode, shared, .. } = self;
        drop(io_thread);
        let Disk { file, path } = Arc::into_inner(disk).expect("the I/O thread has ended");
        let closed = communicator.agree(file::close(file).map_err(|error| refused("close", &path, &error)));
        let deletes = mode.deletes && communicator.rank() == 0;
        let deleted = communicator.agree(if deletes { Self::delete(&path) } else { Ok(()) });
        shared.free().and(closed).and(deleted)
    }
}

impl std::fmt::Debug for File<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("File")
            .field("path", &self.disk.path)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
