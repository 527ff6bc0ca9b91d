//! Makes a launched program's output behave as it does on a terminal.
//!
//! A launcher gives a rank a pipe, which the C library would buffer in blocks. Its lines would then come late, and be lost when
//! the job is killed.

unsafe extern "C" {
    static mut stdin: *mut libc::FILE;
    static mut stdout: *mut libc::FILE;
}

/// The dynamic loader calls this before `main`, so a program's own `setvbuf` still decides.
#[used]
#[unsafe(link_section = ".init_array")]
static BUFFER_BY_LINES: extern "C" fn() = buffer_by_lines;

/// A read from a line-buffered input first flushes the output, and so shows a prompt (setbuf(3)).
extern "C" fn buffer_by_lines() {
    if amlink_launch::has_launcher() {
        // SAFETY: the C library has set up both streams. Without a buffer, the call changes only the mode.
        unsafe {
            libc::setvbuf(stdin, std::ptr::null_mut(), libc::_IOLBF, 0);
            libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
}
