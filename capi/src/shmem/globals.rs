//! Making the program's global and static variables symmetric.
//!
//! The writable pages of the program's file are copied into a segment, whose part is then mapped in their place. They stay there until
//! the process ends. A child that is forked gets a private copy, which is taken just before the fork.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::OnceLock;

use amlink_am::Result;
use amlink_am::internal::untyped;
use amlink_engine::error::system_error;
use amlink_nic::{Region, UNTYPED, with_signals_blocked};
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap_fixed, munmap};

use super::{Pe, symmetric};
use crate::call::refusal;

/// The addresses of the program's own file.
#[derive(Default)]
struct Layout {
    /// Whole pages, in order.
    writable: Vec<Range<usize>>,
    constant: Vec<Range<usize>>,
}

/// The segment, this rank's place on its node, and the process whose variables lie there.
struct Shared {
    region: Region,
    place: usize,
    process: u32,
}

static SHARED: OnceLock<Shared> = OnceLock::new();

thread_local!(static COPY_FOR_CHILD: Cell<*mut u8> = const { Cell::new(null_mut()) });

impl Layout {
    fn get() -> &'static Self {
        unsafe extern "C" fn first(object: *mut libc::dl_phdr_info, _: usize, layout: *mut c_void) -> c_int {
            // SAFETY: the loader gives a whole description, and passes on our pointer. The first object is the program.
            unsafe {
                let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
                layout.cast::<Layout>().replace(Layout::of((*object).dlpi_addr as usize, headers));
            }
            1
        }
        static LAYOUT: OnceLock<Layout> = OnceLock::new();
        LAYOUT.get_or_init(|| {
            let mut layout = Self::default();
            // SAFETY: the callback takes a pointer to a layout.
            unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut layout).cast()) };
            layout
        })
    }

    /// The loader protects the pages that end within the range that is read-only after relocation.
    fn of(bias: usize, headers: &[libc::Elf64_Phdr]) -> Self {
        let page = rustix::param::page_size();
        let of_type = |wanted| {
            let range = |one: &libc::Elf64_Phdr| {
                bias + one.p_vaddr as usize..bias + (one.p_vaddr + one.p_memsz) as usize
            };
            headers.iter().filter(move |one| one.p_type == wanted).map(move |one| (range(one), one.p_flags))
        };
        let (protected, mut layout) =
            (of_type(libc::PT_GNU_RELRO).next().unwrap_or_default().0, Self::default());
        for (range, flags) in of_type(libc::PT_LOAD) {
            let start = if range.contains(&protected.start) { protected.end } else { range.start };
            if flags & libc::PF_W == 0 {
                layout.constant.push(range);
            } else if start < range.end {
                layout.writable.push(start / page * page..range.end.next_multiple_of(page));
            }
        }
        layout.constant.push(protected);
        layout
    }

    /// The bytes from the first writable page to the end of the last.
    fn span(&self) -> usize {
        self.pages().last().map_or(0, |(pages, _)| pages.end)
    }

    /// Each range of writable pages, as offsets from the first, with its address.
    fn pages(&self) -> impl Iterator<Item = (Range<usize>, *mut u8)> {
        self.writable.iter().map(|range| {
            let first = self.writable[0].start;
            (range.start - first..range.end - first, with_exposed_provenance_mut(range.start))
        })
    }
}

/// Whether some bytes are constants of the program's, which hold the same at every PE, but for the addresses in them.
#[cold]
pub fn is_constant(address: *const u8, len: usize) -> bool {
    Layout::get()
        .constant
        .iter()
        .any(|range| range.contains(&address.addr()) && len <= range.end - address.addr())
}

impl Shared {
    fn own_part(&self) -> *mut u8 {
        self.region.span(self.place, 0, 0, UNTYPED).expect("every rank has a part").as_ptr().as_ptr().cast()
    }

    /// Zeros are not written, so a large array that is yet to be used takes no memory. The accesses are volatile so that they do not
    /// become calls of `memcpy`, in which AddressSanitizer would object to the gaps between the variables.
    ///
    /// # Safety
    /// Nothing may write the program's variables meanwhile, and `self` must never be dropped.
    unsafe fn move_variables(&self) -> io::Result<()> {
        for (pages, address) in Layout::get().pages() {
            // SAFETY: the pages are mapped and the part has room for them. The new mapping holds what the old one did.
            unsafe {
                let (old, new) = (address.cast::<u64>(), self.own_part().add(pages.start).cast::<u64>());
                let words = (0..pages.len() / 8).map(|at| (at, old.add(at).read_volatile()));
                words.filter(|&(_, word)| word != 0).for_each(|(at, word)| new.add(at).write_volatile(word));
                self.region.map_again(self.place, pages, address)?;
            }
        }
        Ok(())
    }
}

/// Collective.
pub(super) fn share(pe: &Pe) -> Result<()> {
    if SHARED.get().is_some() {
        return Err(refusal(format_args!("OpenSHMEM has been finalised, and cannot be started again")));
    }
    let (layout, world, worker) = (Layout::get(), pe.rank.world(), pe.rma.worker);
    // PEs may run different programs, which then share only the heap.
    let [len] = untyped(&world).least([!layout.span() as u64])?.map(|least| !least as usize);
    // SAFETY: see the top of `shmem.rs`.
    let (segment, region) =
        unsafe { pe.rma.allocate_untyped(untyped(&world), len, false, "the global variables") }?;
    let shared =
        SHARED.get_or_init(|| Shared { region, place: worker.shared.job.place, process: std::process::id() });
    crate::mpi::await_file_accesses();
    let locked = worker.lock_handlers()?;
    // SAFETY: no handler of a signal or of a message runs, no I/O thread has work, and the docs ask the program to keep its other threads still.
    with_signals_blocked(|| unsafe { shared.move_variables() })
        .map_err(|error| system_error("share the global variables", &error))?;
    drop(locked);
    let range = |(pages, address): (Range<usize>, *mut u8)| symmetric::Range {
        start: address.addr(),
        len: pages.len(),
        segment,
        offset: pages.start,
        region: shared.region.clone(),
    };
    pe.symmetric.borrow_mut().add(layout.pages().map(range));
    world.barrier()
}

/// The loader calls this before `main`. So our copy is taken after the program's own handlers of a fork have run, and is in place
/// before they run in the child.
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FOR_FORKS: extern "C" fn() = watch_for_forks;

extern "C" fn watch_for_forks() {
    // SAFETY: the three are sound at any fork. This fails only if the process starts with no memory.
    unsafe { libc::pthread_atfork(Some(copy_for_child), Some(drop_copy), Some(take_copy)) };
}

extern "C" fn copy_for_child() {
    let Some(shared) = SHARED.get().filter(|shared| shared.process == std::process::id()) else { return };
    let (len, flags) = (Layout::get().span(), MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel picks the address, and each range is inside both the part and the copy.
    unsafe {
        let copy = mmap_anonymous(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, flags);
        let copy = copy.expect("there is room to copy the global variables for a child").cast::<u8>();
        for range in shared.region.touched(shared.place).filter(|range| range.start < len) {
            copy.add(range.start)
                .copy_from(shared.own_part().add(range.start), range.end.min(len) - range.start);
        }
        COPY_FOR_CHILD.set(copy);
    }
}

extern "C" fn drop_copy() {
    let copy = COPY_FOR_CHILD.replace(null_mut());
    if !copy.is_null() {
        // SAFETY: it is our own mapping, to which nothing points.
        unsafe { munmap(copy.cast(), Layout::get().span()) }.expect("the range came from mmap");
    }
}

extern "C" fn take_copy() {
    let copy = COPY_FOR_CHILD.replace(null_mut());
    for (pages, address) in (!copy.is_null()).then(|| Layout::get().pages()).into_iter().flatten() {
        let (from, len) = (copy.wrapping_add(pages.start).cast(), pages.len());
        // SAFETY: the child has one thread, and the copy holds what the variables held at the fork.
        unsafe { mremap_fixed(from, len, len, MremapFlags::MAYMOVE, address.cast()) }
            .expect("a child can have its own global variables");
    }
}
