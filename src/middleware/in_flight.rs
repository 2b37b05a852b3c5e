//! The requests of a rule whose responses may yet lower their charges.

use std::collections::HashMap;
use std::sync::Arc;

use super::client::ClientKey;
use crate::sync::{Mutex, lock};

/// Clones share their counts.
#[derive(Clone, Default)]
pub(super) struct Flights(Arc<Mutex<HashMap<ClientKey, Counts>>>);

#[derive(Default)]
struct Counts {
    requests: usize,
    resets: u64,
}

/// One request.
pub(super) struct InFlight {
    flights: Flights,
    client: ClientKey,
    resets: u64,
}

impl Flights {
    pub(super) fn start(&self, client: ClientKey) -> InFlight {
        let mut all = lock(&self.0);
        let counts = all.entry(client).or_default();
        counts.requests += 1;
        InFlight { flights: self.clone(), client, resets: counts.resets }
    }

    pub(super) fn has(&self, client: ClientKey) -> bool {
        lock(&self.0).contains_key(&client)
    }

    pub(super) fn note_reset(&self, client: ClientKey) {
        lock(&self.0).entry(client).and_modify(|it| it.resets += 1);
    }
}

impl InFlight {
    /// Whether its charge is gone already, so that a refund would free later ones.
    pub(super) fn was_reset(&self) -> bool {
        lock(&self.flights.0).get(&self.client).is_some_and(|it| it.resets != self.resets)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut all = lock(&self.flights.0);
        match all.get_mut(&self.client) {
            Some(Counts { requests: count @ 2.., .. }) => *count -= 1,
            _ => _ = all.remove(&self.client),
        }
    }
}
