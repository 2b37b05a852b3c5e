//! What a call on a key brings along: the table's settings, its own policy, and the time.

use super::own_policy::OwnPolicy;
use crate::flavors::{Access, Change, Flavor, Forgetting, Ledger, Settings};
use crate::packed::{Gate, Masked, Params, Rules, State128, Word};
use crate::time::Reading;

/// What all keys of a table have in common.
pub(super) struct Common {
    pub(super) settings: Settings,
    /// The state of a key that has never called. It is full, unless the table has backed off.
    pub(super) stranger: State128,
}

impl Common {
    /// Calls `work` with the settings and the clock's reading, for a state that is under a lock.
    pub(super) fn at_one_moment<T>(&self, work: impl FnOnce(Moment<'_>) -> T) -> T {
        let table = &self.settings.latest();
        work(Moment {
            common: self,
            table,
            reading: self.settings.engine.stopwatch.read_in_order(0),
        })
    }

    pub(super) fn flavor(&self) -> &'static dyn Flavor {
        self.settings.flavor().expect("sliding windows have a table of their own")
    }

    /// The settings of a key with this policy and gate, when the table has the settings `table`.
    #[inline]
    pub(super) fn params(&self, table: &Params, own: Option<&OwnPolicy>, gate: Gate) -> Params {
        let params = own.map_or(*table, |own| own.params(&self.settings));
        match table.gate == 0 && gate == Gate::default() {
            true => params,
            false => params.with_gate(gate.and(table.gate())),
        }
    }
}

/// One call on one key.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) common: &'a Common,
    pub(super) key: u64,
    pub(super) own: Option<&'a OwnPolicy>,
    pub(super) access: Access,
}

/// The table's latest settings and the time, read once for a call.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub(super) common: &'a Common,
    pub(super) table: &'a Params,
    pub(super) reading: Reading,
}

impl Moment<'_> {
    #[inline]
    pub(super) fn rules<'p>(&self, params: &'p Params) -> Rules<'p> {
        Rules::at_reading(params, self.reading)
    }

    #[inline]
    pub(super) fn forgetting<'p>(&self, params: &'p Params) -> Forgetting<'p> {
        Forgetting::new(self.common.flavor(), self.rules(params))
    }

    pub(super) fn follow(&self, old: &Params, new: &Params, ledger: &mut Ledger) {
        self.common.flavor().follow(&Change::new(old, new, self.reading), ledger);
    }

    /// What a `word` under the table's policy holds, in the latest settings. A lock on its page
    /// keeps a change from finishing meanwhile.
    pub(super) fn ledger_in(&self, word: Masked) -> Ledger {
        word.under(self.table.mask).map_or_else(
            || {
                let old = &self.common.settings.engine.live.of(word);
                let mut ledger = Ledger::new(word.under(old.mask).expect("it isn't sealed"));
                self.follow(old, self.table, &mut ledger);
                ledger
            },
            Ledger::new,
        )
    }

    pub(super) fn stranger(&self) -> Ledger {
        Ledger::new(self.ledger_in(self.common.stranger.load()).state)
    }
}
