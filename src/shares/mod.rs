//! One bucket, divided among classes by weight.

mod classes;
mod turns;

pub use self::classes::{Class, Shares};
