//! A key that needs more than its slot's word, as takers see it.
//!
//! Only its state changes. For anything else, the holder of the page's lock seals that, and puts
//! another record in its place.

use std::sync::Arc;

use super::common::{Common, params_for};
use super::plan::Plan;
use crate::flavors::{Access, Ledger, Log, OwnWord, Use, WithRules};
use crate::packed::{Gate, Masked, Params, Rules, State, State64, State128, Word};
use crate::policy::{Algorithm, Policy};
use crate::sync::AtomicU64;
use crate::time::Ticks;

/// Each has its own [`Terms`], as that makes it 16 bytes smaller.
pub(super) enum Record {
    Narrow(Terms, State64),
    Wide(Terms, State128),
    Log(Terms, Log),
}

/// What a key's state is counted under.
#[derive(Clone)]
pub(super) enum Terms {
    Table,
    Own(Arc<Plan>),
    Special(Arc<Special>),
}

/// A key that has a gate of its own, notes, or use that its policy has no room for.
pub(super) struct Special {
    pub(super) plan: Option<Arc<Plan>>,
    pub(super) gate: Option<Gate>,
    pub(super) uncounted: Option<Use>,
    /// For its notes alone, as takers change the state.
    pub(super) ledger: Option<Ledger>,
    /// Of the table's settings that the notes have followed.
    pub(super) table_mask: u64,
    pub(super) idle_left: AtomicU64,
}

/// One call on one key.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) common: &'a Common,
    pub(super) key: u64,
    pub(super) own: Option<&'a Policy>,
    pub(super) access: Access,
}

impl Call<'_> {
    /// Whether it acts under its own policy, and not under whichever the key has.
    #[inline(always)]
    pub(super) fn brings_policy(&self) -> bool {
        !matches!(self.access, Access::Forgive | Access::Lower)
    }

    /// Whether it can act on a key that has `plan`, without moving it.
    #[inline(always)]
    pub(super) fn suits(&self, plan: Option<&Plan>) -> bool {
        !self.brings_policy() || self.own == plan.map(|it| &it.policy)
    }
}

impl Record {
    #[inline(always)]
    pub(super) fn terms(&self) -> &Terms {
        let (Self::Narrow(terms, _) | Self::Wide(terms, _) | Self::Log(terms, _)) = self;
        terms
    }
}

impl Terms {
    #[inline(always)]
    pub(super) fn plan(&self) -> Option<&Arc<Plan>> {
        match self {
            Self::Table => None,
            Self::Own(plan) => Some(plan),
            Self::Special(special) => special.plan.as_ref(),
        }
    }

    #[inline(always)]
    pub(super) fn special(&self) -> Option<&Special> {
        if let Self::Special(special) = self { Some(special) } else { None }
    }

    #[inline(always)]
    pub(super) fn algorithm(&self, common: &Common) -> Algorithm {
        self.plan().map_or(common.settings.algorithm, |plan| plan.policy.algorithm())
    }

    /// Whether `call` can be answered from the state alone. Tries and queries need no notes.
    #[inline(always)]
    pub(super) fn allow(&self, call: Call<'_>) -> bool {
        call.suits(self.plan().map(Arc::as_ref))
            && (matches!(call.access, Access::Try | Access::Query)
                || self.special().is_none_or(|it| it.ledger.is_none()))
    }

    #[inline(always)]
    pub(super) fn on<'a, W>(&'a self, word: &'a W) -> KeyWord<'a, W> {
        KeyWord { word, plan: self.plan().map(Arc::as_ref), special: self.special() }
    }

    #[inline(always)]
    fn params(&self, table: &Params) -> Params {
        let gate = self.special().and_then(|it| it.gate.as_ref());
        params_for(table, self.plan().map(Arc::as_ref), gate)
    }
}

/// A key's word, under a plan or special terms.
pub(super) struct KeyWord<'a, W> {
    pub(super) word: &'a W,
    pub(super) plan: Option<&'a Plan>,
    pub(super) special: Option<&'a Special>,
}

impl<W: Word> Word for KeyWord<'_, W> {
    #[inline(always)]
    fn load(&self) -> Masked {
        self.word.load()
    }

    #[inline(always)]
    fn replace(&self, old: Masked, new: Masked) -> bool {
        self.word.replace(old, new)
    }

    #[inline(always)]
    fn commit(&self, old: Masked, new: State, mask: u64, idle: impl FnOnce() -> Ticks) -> bool {
        match self.special {
            Some(it) => {
                OwnWord { word: self.word, idle_left: &it.idle_left }.commit(old, new, mask, idle)
            }
            None => self.word.commit(old, new, mask, idle),
        }
    }

    #[inline(always)]
    fn adapt(&self, table: Params) -> Params {
        params_for(&table, self.plan, self.special.and_then(|it| it.gate.as_ref()))
    }

    #[inline(always)]
    fn has_own_mask(&self) -> bool {
        self.plan.is_some()
    }

    #[inline(always)]
    fn address(&self) -> usize {
        self.word.address()
    }
}

/// Where a key's log gets its settings and the time.
#[derive(Clone, Copy)]
pub(super) enum KeyRules<'a> {
    Shared(&'a Common, &'a Terms),
    /// No other thread can reach the log.
    Open(&'a Rules<'a>),
}

impl WithRules for KeyRules<'_> {
    #[inline(always)]
    fn with_rules<T>(self, work: impl FnOnce(&Rules<'_>) -> T) -> T {
        let (params, now) = match self {
            Self::Shared(common, terms) => {
                let reading = common.stopwatch().read();
                let params = terms.params(&common.settings.engine.live.latest(0));
                (params, Rules::at_reading(&params, reading).now)
            }
            Self::Open(rules) => (*rules.params, rules.now),
        };
        work(&Rules { params: &params, now })
    }
}
