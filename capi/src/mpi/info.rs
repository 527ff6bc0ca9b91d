//! Info objects: lists of hints.

use std::cell::RefCell;
use std::ffi::{OsString, c_char};
use std::os::unix::ffi::OsStringExt;

use amlink_engine::job::variables::ERRHANDLER_VARIABLE;

use crate::mpi::environment::{rank, thread_level};
use crate::mpi::prelude::*;

/// Keys with their values, in the order that they were first set.
#[derive(Clone, Default)]
pub struct Hints(RefCell<Vec<[Vec<u8>; 2]>>);
handle!(Info(Hints), 1, INFO_NULL, Info, "info object");

pub fn predefine() {
    INFO_ENV.predefine(environment());
}

/// What is known of how this process was started.
fn environment() -> Hints {
    let (mut words, system) = (std::env::args_os().map(OsString::into_vec), rustix::system::uname());
    let (command, arguments) = (words.next(), words.collect::<Vec<_>>().join(&b' '));
    let known = [
        ("command", command),
        ("argv", Some(arguments).filter(|arguments| !arguments.is_empty())),
        ("maxprocs", rank().ok().map(|rank| rank.ranks().to_string().into())),
        ("host", Some(system.nodename().to_bytes().into())),
        ("arch", Some(system.machine().to_bytes().into())),
        ("wdir", std::env::current_dir().ok().map(|folder| folder.into_os_string().into_vec())),
        ("thread_level", thread_level().map(String::into_bytes)),
        ("mpi_initial_errhandler", std::env::var_os(ERRHANDLER_VARIABLE).map(OsString::into_vec)),
    ];
    let fits = |value: &Vec<u8>| value.len() <= MAX_INFO_VAL as usize;
    known.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))).collect()
}

impl<K: Into<Vec<u8>>, V: Into<Vec<u8>>> FromIterator<(K, V)> for Hints {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(RefCell::new(pairs.into_iter().map(|(key, value)| [key.into(), value.into()]).collect()))
    }
}

impl Hints {
    fn place(&self, key: &[u8]) -> Option<usize> {
        self.0.borrow().iter().position(|[known, _]| known == key)
    }

    fn value(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.place(key).map(|place| self.0.borrow()[place][1].clone())
    }
}

impl Info {
    /// The value of a key, where the null handle stands for no hints.
    pub fn hint(self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if self == INFO_NULL { Ok(None) } else { self.look(|hints| hints.value(key)) }
    }

    /// The same as text, with no spaces around it.
    pub fn text(self, key: &str) -> Result<Option<String>> {
        Ok(self.hint(key.as_bytes())?.map(|value| String::from_utf8_lossy(&value).trim().into()))
    }

    pub fn set(self, key: &[u8], value: &[u8]) -> Result<()> {
        self.look(|hints| match hints.place(key) {
            Some(place) => hints.0.borrow_mut()[place][1] = value.into(),
            None => hints.0.borrow_mut().push([key.into(), value.into()]),
        })
    }

    pub fn give(hints: Hints, out: New<Self>) -> Result<()> {
        out.checked()?.put(Self::make(hints))
    }
}

fn text<'a>(text: In<c_char>, lens: std::ops::Range<Int>, class: ErrorClass) -> Result<&'a [u8]> {
    match text.bytes()? {
        bytes if (lens.start as usize..lens.end as usize).contains(&bytes.len()) => Ok(bytes),
        bytes => Err(class
            .because(format_args!("it has {} bytes, not {} to {}", bytes.len(), lens.start, lens.end - 1))
            .into()),
    }
}

fn key_of<'a>(key: In<c_char>) -> Result<&'a [u8]> {
    text(key, 1..MAX_INFO_KEY, ErrorClass::InfoKey)
}

/// Says in `flag` whether there is a value, and if so passes it on.
fn look_up(
    info: Info,
    key: In<c_char>,
    flag: Out<Int>,
    found: impl FnOnce(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let key = key_of(key)?;
    let value = info.look(|hints| hints.value(key))?;
    flag.put(value.is_some().into())?;
    value.map_or(Ok(()), found)
}

functions! {
    fn Info_create(info: New<Info>) {
        Info::give(Hints::default(), info)
    }
    fn Abi_get_info(info: New<Info>) {
        let sizes = [("aint", size_of::<isize>()), ("count", size_of::<i64>()), ("offset", size_of::<Offset>())];
        Info::give(sizes.into_iter().map(|(name, size)| (format!("mpi_{name}_size"), size.to_string())).collect(), info)
    }
    fn Info_create_env(_argc: Int, _argv: Out<Out<c_char>>, info: New<Info>) { Info::give(environment(), info) }
    fn Info_dup(info: Info, newinfo: New<Info>) {
        Info::give(info.look(Hints::clone)?, newinfo)
    }
    fn Info_free(info: Out<Info>) {
        info.read()?.get_made()?;
        info.read()?.release();
        info.put(INFO_NULL)
    }
    fn Info_set(info: Info, key: In<c_char>, value: In<c_char>) {
        info.set(key_of(key)?, text(value, 0..MAX_INFO_VAL + 1, ErrorClass::InfoValue)?)
    }
    fn Info_delete(info: Info, key: In<c_char>) {
        let key = key_of(key)?;
        let missing = || ErrorClass::InfoNokey.because(format_args!("there is no key `{}`", key.escape_ascii())).into();
        info.look(|hints| hints.place(key).map(|place| drop(hints.0.borrow_mut().remove(place))))?.ok_or_else(missing)
    }
    fn Info_get(info: Info, key: In<c_char>, valuelen: Int, value: Out<c_char>, flag: Out<Int>) {
        look_up(info, key, flag, |found| value.put_text(valuelen.natural(ErrorClass::Arg)? + 1, &found).map(drop))
    }
    fn Info_get_valuelen(info: Info, key: In<c_char>, valuelen: Out<Int>, flag: Out<Int>) {
        look_up(info, key, flag, |found| valuelen.put_number(found.len()))
    }
    fn Info_get_string(info: Info, key: In<c_char>, buflen: Out<Int>, value: Out<c_char>, flag: Out<Int>) {
        look_up(info, key, flag, |found| {
            value.put_text(buflen.read()?.natural(ErrorClass::Arg)?, &found)?;
            buflen.put_number(found.len() + 1)
        })
    }
    fn Info_get_nkeys(info: Info, nkeys: Out<Int>) {
        nkeys.put_number(info.look(|hints| hints.0.borrow().len())?)
    }
    fn Info_get_nthkey(info: Info, n: Int, key: Out<c_char>) {
        let hint = info.look(|hints| hints.0.borrow().get(n as usize).cloned())?;
        let [found, _] = hint.ok_or_else(|| ErrorClass::Arg.because(format_args!("there is no key number {n}")))?;
        key.put_text(MAX_INFO_KEY as usize, &found).map(drop)
    }
}
