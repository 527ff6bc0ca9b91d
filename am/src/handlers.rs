//! Handlers: their messages, their state, their handles, and what they can do.

pub mod body;
pub mod context;
pub mod continuation;
pub mod handle;
pub mod message;
pub mod protocol;
pub mod state;
pub mod table;

/// Keeps our traits closed, so that they can grow.
pub(crate) mod sealed {
    pub trait Sealed<Which> {}
}

/// Implements the usual traits of a handle, without the bounds on its parameters that deriving would add.
macro_rules! handle_traits {
    ($name:ident [$($generics:tt)*] [$($arguments:tt)*] $($field:ident),*) => {
        impl<$($generics)*> Clone for $name<$($arguments)*> {
            fn clone(&self) -> Self {
                *self
            }
        }
        impl<$($generics)*> Copy for $name<$($arguments)*> {}
        impl<$($generics)*> PartialEq for $name<$($arguments)*> {
            fn eq(&self, other: &Self) -> bool {
                $(self.$field == other.$field)&&*
            }
        }
        impl<$($generics)*> Eq for $name<$($arguments)*> {}
        impl<$($generics)*> std::hash::Hash for $name<$($arguments)*> {
            fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
                $(self.$field.hash(hasher);)*
            }
        }
        impl<$($generics)*> std::fmt::Debug for $name<$($arguments)*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))$(.field(stringify!($field), &self.$field))*.finish()
            }
        }
    };
}
pub(crate) use handle_traits;
