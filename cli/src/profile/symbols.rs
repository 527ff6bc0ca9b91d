//! Turning the addresses in a C program's profile into source lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use addr2line::Loader;
use amlink_logp::Profile;
use amlink_profile::files::CodeAddress;

use crate::failure::plain;

fn place(
    loader: &Loader,
    &CodeAddress { ref file, address, .. }: &CodeAddress,
) -> Result<String, Option<String>> {
    let location = loader.find_location(address).ok().flatten();
    let Some((source, line)) = location.and_then(|location| location.file.zip(location.line)) else {
        let name = Path::new(file).file_name().unwrap_or_default().display();
        return Err(loader.find_symbol(address).map(|function| format!("{function} ({name}+{address:#x})")));
    };
    let here = std::env::current_dir().unwrap_or_default();
    Ok(format!("{}:{line}", Path::new(source).strip_prefix(here).unwrap_or(source.as_ref()).display()))
}

/// Replaces each place that is an address. Returns sentences on what could not be found.
pub fn resolve(profile: &mut Profile) -> Vec<String> {
    let (mut loaders, mut problems) = (BTreeMap::new(), BTreeSet::new());
    for line in profile.ranks.iter_mut().flatten().flat_map(|(summary, _)| &mut summary.lines) {
        let Some(code @ CodeAddress { file, modified, .. }) = &line.code else { continue };
        let (name, load) = (plain(file), || match Path::new(file).is_file() {
            true => Loader::new(file).map_err(|error| error.to_string()),
            false => Err("there is no such file".into()),
        });
        let loader = match loaders.entry(file.clone()).or_insert_with(load) {
            Ok(loader) => loader,
            Err(error) => {
                problems.insert(format!(
                    "The source lines of {name} are not known, because it cannot be read: {error}."
                ));
                continue;
            }
        };
        if CodeAddress::modified(file) != *modified {
            problems.insert(format!("{name} has changed since it ran, so its source lines may be wrong."));
        }
        line.place = place(loader, code).unwrap_or_else(|function| {
            problems.insert(format!(
                "Some source lines of {name} are not known. Compile it with -g to see them."
            ));
            function.unwrap_or(line.place.clone())
        });
    }
    problems.into_iter().collect()
}
