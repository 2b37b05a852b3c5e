//! Has rustdoc run the programs in the manual.
#![cfg(all(doctest, feature = "axum", feature = "redis", feature = "serde"))]

#[path = "../src/manual.rs"]
mod manual;
