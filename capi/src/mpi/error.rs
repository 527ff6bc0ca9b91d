//! Error handlers, and the way from a failure to one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use amlink_engine::job::variables::ERRHANDLER_VARIABLE;
use amlink_mpi::internal::CLASSES;
use parking_lot::Mutex;

use crate::lock;
use crate::mpi::handle::Retained;
use crate::mpi::prelude::*;
use crate::runtime::abort;

pub type Result<T> = std::result::Result<T, Failure>;

pub struct Failure(Box<Details>);

struct Details {
    /// What the call returns: a class, or what a callback of the program's returned.
    code: Int,
    cause: String,
    /// Whose handler it goes to, if not that of the call's own object.
    blamed: Option<Blamed>,
}

/// An object, and its error handler.
#[derive(Clone)]
pub struct Blamed {
    object: usize,
    handler: Retained<Errhandler>,
    /// A handler may make calls on its communicator, even if the program has freed that.
    _comm: Retained<Comm>,
}

impl Blamed {
    pub fn new<H: Handle>(object: H, handler: Errhandler) -> Self {
        let comm = if H::KIND == Comm::KIND { Comm(object.number()) } else { COMM_NULL };
        Self { object: object.number(), handler: Retained::new(handler), _comm: Retained::new(comm) }
    }
}

impl From<amlink_mpi::Error> for Failure {
    #[cold]
    fn from(error: amlink_mpi::Error) -> Self {
        Self::coded(error.class() as Int, error.to_string())
    }
}

impl Failure {
    pub fn coded(code: Int, cause: String) -> Self {
        Self(Box::new(Details { code, cause, blamed: None }))
    }

    /// The outcome of a callback.
    pub fn of_callback(code: Int, callback: &str) -> Result<()> {
        if code == SUCCESS { Ok(()) } else { Err(Self::coded(code, format!("{callback} returned {code}"))) }
    }

    pub fn blaming(mut self, blamed: Option<Blamed>) -> Self {
        self.0.blamed = blamed;
        self
    }

    /// Turns it into the error of a call that has put its code into a status.
    pub fn into_status(mut self) -> Self {
        self.0.code = ErrorClass::InStatus as Int;
        self
    }

    pub fn code(&self) -> Int {
        self.0.code
    }
}

/// A handler of the program's, with the kind of object that it is for.
pub struct Custom(ErrorFunction, usize);
handle!(Errhandler(Custom), 0, ERRHANDLER_NULL, Errhandler, "error handler");

/// The error handler of one object.
pub struct Errors(Cell<Errhandler>);

impl Errors {
    /// That of files, until the program sets another.
    pub const fn returning() -> Self {
        Self(Cell::new(ERRORS_RETURN))
    }

    pub fn new(handler: Errhandler) -> Self {
        Self(Cell::new(handler.retain()))
    }

    pub fn get(&self) -> Errhandler {
        self.0.get()
    }

    pub fn set<H: Handle>(&self, handler: Errhandler) -> Result<()> {
        self.0.replace(handler.checked::<H>()?.retain()).release();
        Ok(())
    }
}

impl Drop for Errors {
    fn drop(&mut self) {
        self.get().release();
    }
}

impl Errhandler {
    fn is_predefined(self) -> bool {
        [ERRORS_ARE_FATAL, ERRORS_ABORT, ERRORS_RETURN].contains(&self)
    }

    /// Refuses one that is not for this kind of object.
    pub fn checked<H: Handle>(self) -> Result<Self> {
        if !self.is_predefined() && self.look(|custom| custom.1)? != H::KIND {
            return Err(ErrorClass::Errhandler
                .because(format_args!("the error handler is not for a {}", H::NOUN))
                .into());
        }
        Ok(self)
    }

    /// Runs a call that makes an object with this handler, and whose errors go there too.
    pub fn of_new<H: Handle>(self, make: impl FnOnce() -> Result<()>) -> Result<()> {
        self.checked::<H>()?;
        make().map_err(|failure| failure.blaming(Some(Blamed::new(H::NULL, self))))
    }

    /// A predefined one, by its name in an info object.
    pub fn named(name: &str) -> Option<Self> {
        let known = [
            ("mpi_errors_are_fatal", ERRORS_ARE_FATAL),
            ("mpi_errors_abort", ERRORS_ABORT),
            ("mpi_errors_return", ERRORS_RETURN),
        ];
        known
            .into_iter()
            .find(|(known, _)| name.trim().eq_ignore_ascii_case(known))
            .map(|(_, handler)| handler)
    }

    /// That of the world when it is made, and of calls before and after it.
    pub fn initial() -> Self {
        std::env::var(ERRHANDLER_VARIABLE)
            .ok()
            .and_then(|name| Self::named(&name))
            .unwrap_or(ERRORS_ARE_FATAL)
    }

    pub fn create<H: Handle>(function: Option<ErrorFunction>, handler: New<Self>) -> Result<()> {
        let function = function.ok_or_else(|| ErrorClass::Arg.because("the function is null"))?;
        handler.checked()?.put(Self::make(Custom(function, H::KIND)))
    }
}

/// The class of each code that the program has added, unless it has removed that; and the text of those, or the last cause of one of ours.
static ADDED: Mutex<BTreeMap<Int, Int>> = Mutex::new(BTreeMap::new());
static TEXTS: Mutex<BTreeMap<Int, Vec<u8>>> = Mutex::new(BTreeMap::new());
pub static LAST_CLASS: AtomicI32 = AtomicI32::new(ERR_LASTCODE);

/// Runs the body of a function. If that fails, `failed` sees to its arguments and gives the call's own object.
#[inline(always)]
pub fn guard(name: &str, failed: impl FnOnce() -> Option<Blamed>, body: impl FnOnce() -> Result<()>) -> Int {
    let _entered = lock::enter();
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SUCCESS,
        Ok(Err(failure)) => raise(name, failed(), failure),
        Err(_) => abort(101, &format!("panicked in {name}")),
    }
}

#[cold]
fn raise(name: &str, object: Option<Blamed>, failure: Failure) -> Int {
    let Details { code, cause, blamed } = *failure.0;
    if code < ERR_LASTCODE {
        TEXTS.lock().insert(code, format!("{name}: {cause}").into());
    }
    // An error with no object goes to the world; or, as in later standards, to this process's own communicator if that has
    // been given a handler.
    let own = || COMM_SELF.blamed().filter(|blamed| *blamed.handler != ERRORS_ARE_FATAL);
    invoke(
        blamed.or(object).or_else(own).or_else(|| COMM_WORLD.blamed()),
        code,
        &format!("failed in {name}: {cause}"),
    );
    code
}

pub fn invoke(blamed: Option<Blamed>, mut code: Int, cause: &str) {
    let (mut object, handler) =
        blamed.as_ref().map_or_else(|| (0, Errhandler::initial()), |blamed| (blamed.object, *blamed.handler));
    match handler.with(|custom| custom.0) {
        // SAFETY: the program gave it as an error handler for this kind of object.
        Some(function) => lock::outside(|| unsafe { function(&mut object, &mut code) }),
        None if handler == ERRORS_RETURN => {}
        None => abort(1, cause),
    }
}

/// The name of one of the tool interface's codes.
fn tool_error(code: Int) -> Option<&'static str> {
    CONSTANTS
        .iter()
        .find(|&&(name, _, value)| value == i64::from(code) && name.starts_with("T_ERR_"))
        .map(|&(name, ..)| name)
}

fn class_of(code: Int) -> Result<Int> {
    let added = || ADDED.lock().get(&code).copied();
    let class = Some(code)
        .filter(|&code| {
            (0..=CLASSES.len() as Int).contains(&code) || code == ERR_LASTCODE || tool_error(code).is_some()
        })
        .or_else(added);
    class.ok_or_else(|| ErrorClass::Arg.because(format_args!("{code} is no error code")).into())
}

fn add(class: Option<Int>) -> Int {
    let mut added = ADDED.lock();
    let code = added.last_key_value().map_or(ERR_LASTCODE, |(&last, _)| last) + 1;
    added.insert(code, class.unwrap_or(code));
    code
}

fn check_added(code: Int) -> Result<()> {
    if code > ERR_LASTCODE && class_of(code).is_ok() {
        return Ok(());
    }
    Err(ErrorClass::Arg.because(format_args!("{code} is no code that the program has added")).into())
}

fn remove(code: Int, as_class: bool) -> Result<()> {
    check_added(code)?;
    let (is_class, has_text) = (class_of(code)? == code, TEXTS.lock().contains_key(&code));
    let mut added = ADDED.lock();
    let why = match (is_class, as_class) {
        (true, false) => "it is a class",
        (false, true) => "it is not a class",
        _ if has_text => "its string must be removed first",
        _ if is_class && added.values().filter(|&&class| class == code).count() > 1 => {
            "its codes must be removed first"
        }
        _ => {
            added.remove(&code);
            if is_class {
                LAST_CLASS.store(added.values().fold(ERR_LASTCODE, |last, &class| last.max(class)), Relaxed);
            }
            return Ok(());
        }
    };
    Err(ErrorClass::Arg.because(format_args!("the error {code} cannot be removed: {why}")).into())
}

functions! {
    fn Errhandler_free(errhandler: Out<Errhandler>) {
        let handler = errhandler.read()?;
        if !handler.is_predefined() {
            handler.look(|_| ()).map(|()| handler.release())?;
        }
        errhandler.put(ERRHANDLER_NULL)
    }
    fn Error_class(errorcode: Int, errorclass: Out<Int>) {
        errorclass.put(class_of(errorcode)?)
    }
    fn Error_string(errorcode: Int, string: Out<c_char>, resultlen: Out<Int>) {
        class_of(errorcode)?;
        let known = TEXTS.lock().get(&errorcode).cloned();
        let text = match (CLASSES.iter().find(|(class, ..)| *class as Int == errorcode), known) {
            (Some((_, name, _)), Some(cause)) => [name.as_bytes(), b", last in ", &cause].concat(),
            (Some((_, name, meaning)), None) => format!("{name}: {meaning}").into(),
            (None, _) if errorcode == SUCCESS => "MPI_SUCCESS: there is no error".into(),
            (None, text) => text.or_else(|| tool_error(errorcode).map(|name| format!("MPI_{name}").into())).unwrap_or_default(),
        };
        resultlen.put_number(string.put_text(MAX_ERROR_STRING as usize, &text)?)
    }
    fn Add_error_class(errorclass: Out<Int>) {
        errorclass.checked()?;
        LAST_CLASS.store(add(None), Relaxed);
        errorclass.put(LAST_CLASS.load(Relaxed))
    }
    fn Add_error_code(errorclass: Int, errorcode: Out<Int>) {
        errorcode.checked()?.put(add(Some(class_of(errorclass)?)))
    }
    fn Add_error_string(errorcode: Int, string: In<c_char>) {
        check_added(errorcode)?;
        TEXTS.lock().insert(errorcode, string.bytes()?.into());
        Ok(())
    }
    fn Remove_error_class(errorclass: Int) { remove(errorclass, true) }
    fn Remove_error_code(errorcode: Int) { remove(errorcode, false) }
    fn Remove_error_string(errorcode: Int) {
        check_added(errorcode)?;
        let none = || ErrorClass::Arg.because(format_args!("the error {errorcode} has no string")).into();
        TEXTS.lock().remove(&errorcode).map(drop).ok_or_else(none)
    }
}
