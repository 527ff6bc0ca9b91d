//! Makes system calls fail, as a container or another kernel does.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub use seccompiler::SeccompCmpOp as Test;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

/// It holds on this thread, and in what that starts from now on.
fn apply(rules: impl IntoIterator<Item = (i64, Vec<SeccompRule>)>, action: SeccompAction) {
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules.into_iter().collect(), SeccompAction::Allow, action, architecture);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// They fail with `EPERM`.
pub fn deny(calls: &[i64]) {
    apply(calls.iter().map(|&call| (call, vec![])), SeccompAction::Errno(libc::EPERM as u32));
}

/// The call fails with `error` where each of these arguments, given by its place, passes its test.
pub fn fail(call: i64, arguments: &[(u8, Test, u64)], error: i32) {
    let condition = |(place, test, value): &(u8, Test, u64)| {
        SeccompCondition::new(*place, SeccompCmpArgLen::Qword, test.clone(), *value).unwrap()
    };
    let rule = SeccompRule::new(arguments.iter().map(condition).collect());
    apply([(call, rule.into_iter().collect())], SeccompAction::Errno(error as u32));
}

/// The process dies when it makes this call.
pub fn die_at(call: i64) {
    apply([(call, vec![])], SeccompAction::KillProcess);
}
