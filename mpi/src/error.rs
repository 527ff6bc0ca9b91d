//! What can go wrong, in the standard's classes.

use std::fmt;

use amlink_am as am;

/// The result of an MPI call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! classes {
    ($($variant:ident $number:literal $name:literal $meaning:literal,)*) => {
        /// The standard's classes of error, with the numbers of its ABI.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorClass {
            $(#[doc = concat!("`MPI_ERR_", $name, "`: ", $meaning, ".")] $variant = $number,)*
        }

        /// Each class, with its name in C and its meaning.
        pub const CLASSES: &[(ErrorClass, &str, &str)] = &[$((ErrorClass::$variant, concat!("MPI_ERR_", $name), $meaning)),*];
    };
}
classes! {
    Buffer 1 "BUFFER" "a buffer is not valid, or the one for buffered sends is full",
    Count 2 "COUNT" "a count or length is not valid",
    Type 3 "TYPE" "a datatype is not valid",
    Tag 4 "TAG" "a tag is not valid",
    Comm 5 "COMM" "a communicator is not valid, or is of the wrong kind",
    Rank 6 "RANK" "there is no such rank",
    Request 7 "REQUEST" "a request is not valid",
    Root 8 "ROOT" "there is no such root",
    Group 9 "GROUP" "a group is not valid",
    Op 10 "OP" "an operation is not valid, or does not apply to the datatype",
    Topology 11 "TOPOLOGY" "the communicator lacks that topology",
    Dims 12 "DIMS" "dimensions are not valid",
    Arg 13 "ARG" "an argument is not valid",
    Unknown 14 "UNKNOWN" "the error is not known",
    Truncate 15 "TRUNCATE" "a message is longer than its buffer",
    Other 16 "OTHER" "the job or the system refuses",
    Intern 17 "INTERN" "the library has a fault",
    Pending 18 "PENDING" "a request has not completed",
    InStatus 19 "IN_STATUS" "the statuses hold the errors",
    Access 20 "ACCESS" "permission is denied",
    Amode 21 "AMODE" "the mode of access is not valid",
    Assert 22 "ASSERT" "an assertion is not valid",
    BadFile 23 "BAD_FILE" "a file's name is not valid",
    Base 24 "BASE" "a base address is not valid",
    Conversion 25 "CONVERSION" "a conversion of data failed",
    Disp 26 "DISP" "a displacement is not valid",
    DupDatarep 27 "DUP_DATAREP" "the representation exists already",
    FileExists 28 "FILE_EXISTS" "the file exists",
    FileInUse 29 "FILE_IN_USE" "the file is in use",
    File 30 "FILE" "a file handle is not valid",
    InfoKey 31 "INFO_KEY" "an info key is not valid",
    InfoNokey 32 "INFO_NOKEY" "there is no such info key",
    InfoValue 33 "INFO_VALUE" "an info value is not valid",
    Info 34 "INFO" "an info object is not valid",
    Io 35 "IO" "input or output failed",
    Keyval 36 "KEYVAL" "an attribute's key is not valid",
    Locktype 37 "LOCKTYPE" "the type of lock is not valid",
    Name 38 "NAME" "no such name is published",
    NoMem 39 "NO_MEM" "there is not enough memory",
    NotSame 40 "NOT_SAME" "ranks disagree about a collective call",
    NoSpace 41 "NO_SPACE" "the disk is full",
    NoSuchFile 42 "NO_SUCH_FILE" "the file does not exist",
    Port 43 "PORT" "a port's name is not valid",
    Quota 44 "QUOTA" "a quota is used up",
    ReadOnly 45 "READ_ONLY" "the file is only for reading",
    RmaAttach 46 "RMA_ATTACH" "the memory cannot be attached",
    RmaConflict 47 "RMA_CONFLICT" "accesses to a window conflict",
    RmaRange 48 "RMA_RANGE" "an access lies outside its window",
    RmaShared 49 "RMA_SHARED" "the memory cannot be shared",
    RmaSync 50 "RMA_SYNC" "a window is not in the right epoch",
    Service 51 "SERVICE" "a service's name is not valid",
    Size 52 "SIZE" "a size is not valid",
    Spawn 53 "SPAWN" "processes cannot be started",
    UnsupportedDatarep 54 "UNSUPPORTED_DATAREP" "the representation is not supported",
    UnsupportedOperation 55 "UNSUPPORTED_OPERATION" "the operation is not supported",
    Win 56 "WIN" "a window is not valid",
    RmaFlavor 57 "RMA_FLAVOR" "the window is of the wrong flavour",
    ProcAborted 58 "PROC_ABORTED" "a rank has failed",
    ValueTooLarge 59 "VALUE_TOO_LARGE" "a value does not fit its type",
    Session 60 "SESSION" "a session is not valid",
    Errhandler 61 "ERRHANDLER" "an error handler is not valid",
    Abi 62 "ABI" "a setting of the ABI cannot be changed",
}

/// An error from MPI. Its message names the cause.
///
/// If [`Error::failed_rank`] is set, the job is over and every further call returns the same error.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    class: ErrorClass,
    kind: am::ErrorKind,
    failed_rank: Option<usize>,
    message: String,
}

impl ErrorClass {
    /// The class whose number another rank has sent.
    pub(crate) fn numbered(number: usize) -> Self {
        CLASSES.iter().find(|(known, ..)| *known as usize == number).expect("it was a class").0
    }

    /// An error of this class.
    #[cold]
    pub fn because(self, message: impl fmt::Display) -> Error {
        use ErrorClass::*;
        let kind = match self {
            Rank | Root | Tag | Count | Dims | Disp | RmaRange | Truncate => am::ErrorKind::OutOfRange,
            NotSame => am::ErrorKind::Mismatch,
            NoMem => am::ErrorKind::Limit,
            _ => am::ErrorKind::Other,
        };
        Error(Box::new(Details { class: self, kind, failed_rank: None, message: message.to_string() }))
    }
}

impl Error {
    /// What kind of thing went wrong.
    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    /// The same in the terms of active messages, which also tell a deadlock and a time-out apart.
    pub fn kind(&self) -> am::ErrorKind {
        self.0.kind
    }

    /// The rank whose failure ended the job, if that is what happened.
    pub fn failed_rank(&self) -> Option<usize> {
        self.0.failed_rank
    }
}

/// Gives an error this class, unless it is the job's failure.
pub(crate) fn classify(class: ErrorClass) -> impl Fn(am::Error) -> Error {
    move |error| if error.failed_rank().is_some() { error.into() } else { class.because(error) }
}

impl From<am::Error> for Error {
    #[cold]
    fn from(error: am::Error) -> Self {
        let class = match error.kind() {
            am::ErrorKind::Failed | am::ErrorKind::Unreachable => ErrorClass::ProcAborted,
            am::ErrorKind::Mismatch => ErrorClass::NotSame,
            am::ErrorKind::OutOfRange => ErrorClass::Count,
            _ => ErrorClass::Other,
        };
        Self(Box::new(Details {
            class,
            kind: error.kind(),
            failed_rank: error.failed_rank(),
            message: error.to_string(),
        }))
    }
}

/// So that `?` works on MPI calls in a program whose errors are those of active messages or Split-C.
impl From<Error> for am::Error {
    fn from(error: Error) -> Self {
        am::Error::restored(error.0.kind, error.0.failed_rank, error.0.message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
