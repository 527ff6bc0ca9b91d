//! An Open MPI program that adds amlink to itself. `scripts/test-hosts` runs it under Open MPI's launcher.
//!
//! It loads the library as it starts, so that building the tests needs no MPI.

use amlink_am::{Job, Result};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

type Handle = *mut c_void;
type Allgather = extern "C" fn(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;

/// # Safety
/// `T` must be the type of a pointer to what has this name.
unsafe fn symbol<T>(name: &CStr) -> T {
    // SAFETY: the strings end in zero, and the caller vouches for the type.
    unsafe {
        let library = libc::dlopen(c"libmpi.so.40".as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
        let found = libc::dlsym(library, name.as_ptr());
        assert!(!library.is_null() && !found.is_null(), "Open MPI's {name:?} was not found");
        std::mem::transmute_copy(&found)
    }
}

fn main() -> Result<()> {
    // SAFETY: these are the types in Open MPI's `mpi.h`.
    let (init, finalize, [rank_of, size_of], allgather, [world, byte]) = unsafe {
        (
            symbol::<extern "C" fn(Handle, Handle) -> c_int>(c"MPI_Init"),
            symbol::<extern "C" fn() -> c_int>(c"MPI_Finalize"),
            [c"MPI_Comm_rank", c"MPI_Comm_size"]
                .map(|name| symbol::<extern "C" fn(Handle, &mut c_int) -> c_int>(name)),
            symbol::<Allgather>(c"MPI_Allgather"),
            [c"ompi_mpi_comm_world", c"ompi_mpi_byte"].map(|name| symbol::<Handle>(name)),
        )
    };
    let (mut id, mut size) = (0, 0);
    assert_eq!([init(null_mut(), null_mut()), rank_of(world, &mut id), size_of(world, &mut size)], [0; 3]);
    let (id, size) = (id as usize, size as usize);
    let all_gather = |mine: &[u8], all: &mut [u8]| {
        let len = mine.len() as c_int;
        match allgather(mine.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, world) {
            0 => Ok(()),
            code => Err(format!("MPI error {code}")),
        }
    };

    let rank = Job::new().join_with(id, size, all_gather)?;
    let double = rank.handler((), |(), x: usize, _| 2 * x)?;
    let answer = rank.call(double, (id + 1) % size, id)?;
    // The co-processor answers while this thread is inside MPI.
    let mut answers = vec![0; size];
    all_gather(&[answer.wait()? as u8], &mut answers).unwrap();
    assert!((0..).step_by(2).zip(answers).all(|(expected, answer)| answer == expected));
    println!("rank {id} of {size} used {}", rank.transport());
    rank.finish()?;
    assert_eq!(finalize(), 0);
    Ok(())
}
