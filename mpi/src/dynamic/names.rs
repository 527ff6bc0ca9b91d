//! Published names. Each is a file with a port's name, in a folder of the user's, so jobs under different launchers find each other.
//!
//! A name counts only while its publisher holds a lock on that file, so one that was left by a crash is as good as gone.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use amlink_engine::collective::derived_number;
use amlink_engine::job::variables::NAMES_VARIABLE;

use crate::{ErrorClass, Result};

/// A name that is published until this is dropped.
pub struct Published {
    folder: PathBuf,
    path: PathBuf,
    _locked: File,
}

fn folder() -> Result<PathBuf> {
    let chosen = std::env::var_os(NAMES_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let none = || {
        ErrorClass::Service.because(format_args!("there is no home folder for names; set {NAMES_VARIABLE}"))
    };
    let folder = chosen.or_else(|| Some(std::env::home_dir()?.join(".amlink/names"))).ok_or_else(none)?;
    Ok(std::path::absolute(&folder).unwrap_or(folder))
}

/// A port's name holds a secret, so only the user may read it.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Keeps other processes out of the folder for as long as the result lives.
fn enter(folder: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    open(&folder.join("lock")).and_then(|file| file.lock().map(|()| file))
}

/// Visits the file of a name, with whether that is published. If it is not, the file is now locked.
fn with_entry<T>(
    service: &[u8],
    visit: impl FnOnce(&Path, PathBuf, File, bool) -> io::Result<T>,
) -> Result<T> {
    let folder = folder()?;
    let within = |_entered| {
        let path = folder.join(format!("{:x}", derived_number(service)));
        let file = open(&path)?;
        match file.try_lock() {
            Err(TryLockError::Error(error)) => Err(error),
            locked => visit(&folder, path, file, locked.is_err()),
        }
    };
    enter(&folder).and_then(within).map_err(|error| {
        let folder = folder.display();
        ErrorClass::Service.because(format_args!(
            "cannot keep names in {folder}, which {NAMES_VARIABLE} can change: {error}"
        ))
    })
}

/// Publishes a port's name as that of a service.
pub fn publish(service: &[u8], port: &[u8]) -> Result<Published> {
    let published = with_entry(service, |folder, path, mut file, is_taken| {
        if is_taken {
            return Ok(None);
        }
        file.set_len(0).and_then(|()| file.write_all(port)).and_then(|()| file.sync_data())?;
        Ok(Some(Published { folder: folder.into(), path, _locked: file }))
    })?;
    let service = service.escape_ascii();
    published.ok_or_else(|| {
        ErrorClass::Service.because(format_args!("a running process has published `{service}` already"))
    })
}

/// The name of a service's port.
pub fn look_up(service: &[u8]) -> Result<Vec<u8>> {
    let port = with_entry(service, |_, path, mut file, is_published| {
        let mut port = Vec::new();
        if is_published {
            file.read_to_end(&mut port).map(|_| Some(port))
        } else {
            fs::remove_file(path).map(|()| None)
        }
    })?;
    let service = service.escape_ascii();
    port.ok_or_else(|| ErrorClass::Name.because(format_args!("no running process has published `{service}`")))
}

impl Drop for Published {
    fn drop(&mut self) {
        // If the file stays, it is no longer locked, and so does not count.
        let _ = enter(&self.folder).and_then(|_entered| fs::remove_file(&self.path));
    }
}
