//! What OVSDB messages hold. Nothing here does I/O.

mod datum;
mod operation;
mod update;

pub use datum::{Atom, Datum};
pub use operation::{Failure, Operation, Verb, outcome};
#[cfg(test)]
pub use update::RowUpdate;
pub use update::{Columns, for_each_row};
