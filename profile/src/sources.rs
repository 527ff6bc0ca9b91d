//! Telling the library's own source files from a program's.

/// What a profile calls a place inside the library.
pub const LIBRARY: &str = "(amlink itself)";

/// The folder of each crate that can make a call that is counted, and its package.
const CRATES: [(&str, &str); 6] = [
    ("engine", "amlink-engine"),
    ("am", "amlink-am"),
    ("splitc-rt", "splitc-rt"),
    ("containers", "amlink-containers"),
    ("mpi", "amlink-mpi"),
    ("capi", "amlink-capi"),
];

/// Whether the compiler would give this name to a file of amlink's or of Rust's standard library.
pub fn is_library_source(file: &str) -> bool {
    is_beside(file!(), file)
}

/// Our crates lie side by side: under their folders' names in a checkout, and with their versions in a registry.
fn is_beside(own: &str, file: &str) -> bool {
    let own = own.trim_end_matches("/src/sources.rs");
    let root = &own[..own.rfind('/').map_or(0, |slash| slash + 1)];
    let folder = file.strip_prefix(root).and_then(|rest| Some(rest.split_once("/src/")?.0));
    let is_ours = |&(name, package): &(&str, &str)| {
        folder.is_some_and(|folder| {
            folder == name || folder.strip_prefix(package) == Some(concat!("-", env!("CARGO_PKG_VERSION")))
        })
    };
    CRATES.iter().any(is_ours) || file.starts_with("/rustc/") || file.contains("/lib/rustlib/src/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_sources_are_known_wherever_cargo_has_put_them() {
        let in_registry = |package: &str| format!("/registry/{package}-{}/src", env!("CARGO_PKG_VERSION"));
        for (own, file, expected) in [
            ("profile/src", "engine/src/runtime.rs", true),
            ("profile/src", "am/examples/hello.rs", false),
            ("profile/src", "/rustc/0123/library/core/src/ops/function.rs", true),
            ("/git/abc/profile/src", "/git/abc/mpi/src/file.rs", true),
            ("/git/abc/profile/src", "engine/src/main.rs", false),
            (&in_registry("amlink-profile"), &format!("{}/lib.rs", in_registry("splitc-rt")), true),
            (&in_registry("amlink-profile"), &format!("{}/lib.rs", in_registry("solver")), false),
        ] {
            assert_eq!(is_beside(&format!("{own}/sources.rs"), file), expected, "{file}");
        }
    }
}
