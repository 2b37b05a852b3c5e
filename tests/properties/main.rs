//! The laws that `Limiter` keeps on seeded random calls, and what the exact model itself has to pass.

mod cases;
mod findings;
mod laws;
mod traces;
