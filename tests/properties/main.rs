//! `Limiter` against an exact model, and the laws that it keeps, on seeded random calls.

#[path = "../common/mod.rs"]
mod common;
#[path = "../model/mod.rs"]
mod model;

mod agreement;
mod cases;
mod findings;
mod laws;
mod sharded;
mod traces;
mod windows;
