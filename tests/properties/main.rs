//! `Limiter` against an exact model, and the laws that it keeps, on seeded random calls.

mod agreement;
mod cases;
mod findings;
mod laws;
mod sharded;
mod traces;
mod windows;
