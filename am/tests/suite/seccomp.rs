//! Denies system calls, as a container does.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// They fail with `EPERM` on this thread, and in what it starts from now on.
pub fn deny(calls: &[i64]) {
    let (rules, refusal) =
        (calls.iter().map(|&call| (call, vec![])).collect(), SeccompAction::Errno(libc::EPERM as u32));
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
