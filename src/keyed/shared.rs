//! All of a table that doesn't depend on the type of its keys.

use super::call::Common;
use super::queues::Queues;
use super::table::Table;
use super::windows::WindowTable;
use crate::packed::{State64, State128};
use crate::policy::{Algorithm, Policy};

pub(super) struct Shared {
    pub(super) common: Common,
    pub(super) tables: Tables,
    pub(super) hasher: ahash::RandomState,
    pub(super) queues: Queues,
    /// What can't change in it is what a key's own policy must have too.
    pub(super) first_policy: Policy,
}

pub(super) enum Tables {
    State64(Table<State64>),
    State128(Table<State128>),
    Sliding(WindowTable),
}

impl Tables {
    pub(super) fn new(algorithm: Algorithm, max_keys: usize) -> Self {
        match algorithm {
            Algorithm::WarmingUp => Self::State128(Table::new(max_keys)),
            Algorithm::SlidingWindow => Self::Sliding(WindowTable::new(max_keys)),
            _ => Self::State64(Table::new(max_keys)),
        }
    }
}

/// Runs the same code on whichever of the [`Tables`] there is, or other code for a sliding window.
macro_rules! on_table {
    ($shared:expr, $table:ident => $work:expr) => {
        on_table!($shared, $table => $work, $table => $work)
    };
    ($shared:expr, $table:ident => $work:expr, $windows:pat => $otherwise:expr) => {
        match &$shared.tables {
            Tables::State64($table) => $work,
            Tables::State128($table) => $work,
            Tables::Sliding($windows) => $otherwise,
        }
    };
}
pub(super) use on_table;
