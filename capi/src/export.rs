//! The macros that turn a list of functions into symbols and prototypes.

/// Writes a C declaration.
pub type Declarer = fn(&str) -> String;

pub struct Prototype {
    /// Its twin has a `P` in front.
    pub name: &'static str,
    pub returns: Declarer,
    pub parameters: &'static [(&'static str, Declarer)],
}

/// The body of an exported function. It jumps to `$inner`, and passes its own return address in the register of the first
/// floating-point argument. No function of MPI's has such an argument, and every other argument stays where it is.
#[cfg(target_arch = "x86_64")]
macro_rules! pass_return_address {
    ($inner:ident) => { std::arch::naked_asm!("movq xmm0, qword ptr [rsp]", "jmp {}", sym $inner) };
}

#[cfg(target_arch = "aarch64")]
macro_rules! pass_return_address {
    ($inner:ident) => { std::arch::naked_asm!("fmov d0, x30", "b {}", sym $inner) };
}

/// Exports `$inner` as `$name`. It must have the C function's parameters, and may then have a [`crate::call::Call`]. That travels in two
/// floating-point registers, which are the first two unless the C function has an argument there.
macro_rules! export_named {
    ($name:literal, $inner:path) => {
        export_named!($name, $inner, 0, 1);
    };
    ($name:literal, $inner:path, $caller:literal, $text:literal) => {
        const _: () = {
            // SAFETY: it changes only those two registers and a scratch one, which hold no argument, and so leaves a valid call of `$inner`.
            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            extern "C" fn stub() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!(
                    concat!("movq xmm", $caller, ", qword ptr [rsp]\nlea rax, [rip + 2f]\nmovq xmm", $text, ", rax"),
                    concat!("jmp {}\n2: .asciz \"", $name, "\""),
                    sym $inner
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(
                    concat!("fmov d", $caller, ", x30\nadr x16, 2f\nfmov d", $text, ", x16"),
                    concat!("b {}\n2: .asciz \"", $name, "\"\n.balign 4"),
                    sym $inner
                );
            }
        };
    };
}

/// What tells this thread from the others. A thread-local variable of a shared library would cost a call.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ELF conventions for thread-local storage keep it there, and reading it has no effect.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

/// Exports a function under both of its names, and gives its prototype. The body sees the return address as `$caller`.
macro_rules! export {
    ($name:expr, $caller:ident, ($($argument:ident: $type:ty),*) -> $returns:ty $body:block) => {{
        extern "C" fn call($($argument: $type,)* $caller: f64) -> $returns $body

        // SAFETY: `call` has the same parameters and one more, which the System V and Arm conventions put in that register.
        #[unsafe(naked)]
        #[unsafe(export_name = $name)]
        extern "C" fn public($($argument: $type),*) -> $returns {
            pass_return_address!(call)
        }

        // SAFETY: as above.
        #[unsafe(naked)]
        #[unsafe(export_name = concat!("P", $name))]
        extern "C" fn profiled($($argument: $type),*) -> $returns {
            pass_return_address!(call)
        }

        $crate::export::Prototype {
            name: $name,
            returns: <$returns as CType>::declare,
            parameters: &[$((stringify!($argument), <$type as CType>::declare)),*],
        }
    }};
}

/// Functions that return an error code. Errors go to the handler of the object after `on`, if there is one.
macro_rules! functions {
    ($table:ident $prefix:literal $suffix:literal
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(on $blamed:ident)? $body:block)*) => {
        pub const $table: &[$crate::export::Prototype] = &[$(
            export!(concat!($prefix, stringify!($name), $suffix), caller, ($($argument: $type),*) -> Int {
                #[inline(always)]
                fn body($($argument: $type),*) -> Result<()> {
                    $(let _ = $blamed;)?
                    $body
                }
                let failed = || {
                    $(CType::after_failure(&$argument);)*
                    None $(.or($blamed.blamed()))?
                };
                $crate::report::enter(concat!($prefix, stringify!($name), $suffix, "\0").as_ptr().cast());
                $crate::report::note_communicator(None $(.or($crate::report::communicator(&$argument)))*);
                $crate::mpi::error::guard(concat!($prefix, stringify!($name), $suffix), failed, || {
                    $crate::report::note_caller(caller);
                    body($($argument),*)
                })
            })
        ),*];
    };
    ($($functions:tt)*) => {
        functions!(FUNCTIONS "MPI_" "" $($functions)*);
    };
}

/// Functions that also have a large-count form. The three aliases stand for the types that differ between the two.
macro_rules! counted {
    (@ $module:ident $suffix:literal $count:ident $displacement:ident $address:ident $($functions:tt)*) => {
        #[allow(dead_code, reason = "not every chapter uses every alias")]
        mod $module {
            use super::*;

            type Count = $count;
            type Displacement = $displacement;
            type Address = $address;
            functions!(FUNCTIONS "MPI_" $suffix $($functions)*);
        }
    };
    ($($functions:tt)*) => {
        pub const COUNTED: [&[$crate::export::Prototype]; 2] = [narrow::FUNCTIONS, wide::FUNCTIONS];
        counted!(@ narrow "" Int Int isize $($functions)*);
        counted!(@ wide "_c" i64 isize i64 $($functions)*);
    };
}

/// Functions that cannot fail, or never call an error handler. They need no lock.
macro_rules! infallible {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $returns:ty $body:block)*) => {
        pub const INFALLIBLE: &[$crate::export::Prototype] =
            &[$(export!(concat!("MPI_", stringify!($name)), _caller, ($($argument: $type),*) -> $returns $body)),*];
    };
}
