//! Charging a request when one of its limits is on a server.

use std::sync::Arc;

use super::bill::{Bill, ItemState, PerRule};
use super::config::LayerConfig;
use super::rule::Rule;
use super::target::Target;
use crate::redis;

/// A bill that is refunded unless it is taken out, so that a dropped request leaves no half charge.
struct Unfinished<'a>(Bill, &'a [Rule]);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.items.iter_mut().for_each(|item| item.refund(self.1));
    }
}

impl Bill {
    pub(super) async fn charge_with_trips(self, config: Arc<LayerConfig>) -> Self {
        let rules = &config.rules[..];
        let mut unfinished = Unfinished(self, rules);
        let bill = &mut unfinished.0;
        for (index, group) in bill.groups(rules).iter().enumerate() {
            if !bill.take_in_turn(rules, group).await {
                group.iter().for_each(|&at| bill.items[at].refund(rules));
                if index == 0 {
                    break;
                }
            }
        }
        std::mem::take(bill)
    }

    /// Local caps go last, so that a flood from one client never touches them.
    async fn take_in_turn(&mut self, rules: &[Rule], group: &[usize]) -> bool {
        let (mut keys, mut caps, mut shared) = (PerRule::new(), PerRule::new(), Vec::new());
        for &at in group {
            match self.items[at].target(rules) {
                Target::Key(_) => keys.push(at),
                Target::Cap(_) => caps.push(at),
                Target::Shared(key) => shared.push((at, key)),
            }
        }
        self.check(rules, group)
            && self.take_local(rules, &keys)
            && self.take_shared(&shared).await
            && self.take_local(rules, &caps)
    }

    async fn take_shared(&mut self, shared: &[(usize, redis::Key)]) -> bool {
        let all = redis::All::new(shared.iter().map(|(at, key)| key.times(self.items[*at].cost)));
        let outcome = all.take(1).await;
        match &outcome {
            Ok(charged) => {
                for &(index, due) in charged {
                    self.items[shared[index].0].state = ItemState::ChargedOnServer(due);
                }
            }
            Err(denied) => self.refuse(Some(shared[denied.member().unwrap_or(0)].0), *denied),
        }
        outcome.is_ok()
    }
}
