//! A state of any kind, as plain data.

use super::flavor::Flavor;
use super::ledger::Ledger;
use super::sliding::Log;

/// What a limit has used. No other thread can reach it.
pub(crate) enum Content {
    Ticket(&'static dyn Flavor, Ledger),
    Log(Log),
}
