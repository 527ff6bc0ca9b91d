//! Noticing `AMLINK_` variables that nothing reads.

use std::ffi::OsString;
use std::sync::Mutex;

use super::settings::SETTINGS;
use crate::error::warn;

/// The command lists here the variables that it has warned of, so that its ranks do not warn again.
pub const WARNED_VARIABLE: &str = "AMLINK_WARNED_OF";
/// The launcher's time for ranks to end after a signal.
pub const KILL_AFTER_VARIABLE: &str = "AMLINK_KILL_AFTER";
/// The folder of published names.
pub const NAMES_VARIABLE: &str = "AMLINK_NAMES";
/// The number of a spawned program, if its parent has chosen that.
pub const APPNUM_VARIABLE: &str = "AMLINK_APPNUM";
/// The error handler that a C program starts with.
pub const ERRHANDLER_VARIABLE: &str = "AMLINK_INITIAL_ERRHANDLER";
/// The variables that are not a job's settings. The first three belong to the scripts. Tests have those with `AMLINK_TEST_`.
const OTHERS: [&str; 9] = [
    "AMLINK_CC",
    "AMLINK_CXX",
    "AMLINK_BUILT",
    WARNED_VARIABLE,
    KILL_AFTER_VARIABLE,
    NAMES_VARIABLE,
    APPNUM_VARIABLE,
    ERRHANDLER_VARIABLE,
    amlink_launch::PMIX_LIBRARY_VARIABLE,
];

/// For a name that looks like one of ours and is not, the nearest that is. A flag's name counts for its variable.
fn nearest(name: &str) -> Option<&'static str> {
    let known = || SETTINGS.iter().map(|setting| setting.variable).chain(OTHERS);
    let upper = name.to_ascii_uppercase();
    let rest = upper.strip_prefix("AMLINK_").filter(|rest| !rest.starts_with("TEST_"))?;
    let rest = rest.strip_prefix("NO_").unwrap_or(rest);
    let likeness = |variable: &str| strsim::jaro_winkler(rest, &variable["AMLINK_".len()..]);
    known()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|_| known().all(|variable| variable != name))
}

/// Warns once of each unknown variable in the environment or among `further` names. Returns a value for [`WARNED_VARIABLE`].
pub fn warn_of_unknown_variables(further: impl Iterator<Item = OsString>) -> String {
    static WARNED: Mutex<Option<String>> = Mutex::new(None);
    let mut warned = crate::locks::lock(&WARNED);
    let warned = warned.get_or_insert_with(|| std::env::var(WARNED_VARIABLE).unwrap_or_default());
    for name in
        std::env::vars_os().map(|(name, _)| name).chain(further).filter_map(|name| name.into_string().ok())
    {
        if let Some(nearest) = nearest(&name).filter(|_| !warned.split('=').any(|old| old == name)) {
            warn(format_args!(
                "warning: {name} is set, but amlink has no such variable; the nearest is {nearest}"
            ));
            // No name has this character.
            *warned += &format!("{name}=");
        }
    }
    warned.clone()
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn a_misspelt_variable_has_a_nearest_one_and_a_right_one_has_none() {
        for (name, meant) in [
            ("AMLINK_OFLOAD", "AMLINK_OFFLOAD"),
            ("AMLINK_RING_SIZE", "AMLINK_RING_BYTES"),
            ("AMLINK_NO_DIRECT", "AMLINK_DIRECT"),
            ("amlink_transport", "AMLINK_TRANSPORT"),
        ] {
            assert_eq!([nearest(name), nearest(meant)], [Some(meant), None]);
        }
        assert_eq!(["PATH", "AMLINK", "AMLINK_TEST_FORM"].map(nearest), [None; 3]);
    }
}
