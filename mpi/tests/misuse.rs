//! Programs that must not compile.

#[test]
fn a_pending_buffer_cannot_be_touched_or_freed() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
