//! One bucket, divided among classes by weight.

mod classes;
mod overflow;
mod turns;

pub use self::classes::{Class, Shares};
