//! Counts what the scripts have reached, so that a test can't pass by missing a case.

use std::collections::BTreeMap;
use std::time::Duration;

use super::calls::{Answer, Call, Verb};
use super::referee::is_forever;
use super::{Holder, Referee, Subject};
use crate::model::Kind;
use crate::model::exact::{interval, whole};

const NANO: Duration = Duration::from_nanos(1);

#[derive(Debug, Default)]
pub struct Tally {
    verbs: BTreeMap<Verb, u32>,
    cases: BTreeMap<&'static str, u32>,
}

impl Tally {
    pub fn count(&mut self, case: &'static str) {
        *self.cases.entry(case).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        other.verbs.iter().for_each(|(&verb, count)| *self.verbs.entry(verb).or_default() += count);
        other.cases.iter().for_each(|(&case, count)| *self.cases.entry(case).or_default() += count);
    }

    /// Counts a call that `referee` is about to judge, unless rounding could hide a wrong permit.
    pub(super) fn note(
        &mut self,
        subject: &Subject,
        referee: &Referee,
        call: Call,
        answer: Answer,
    ) {
        let (model, allowance) = (referee.model(), referee.allowance());
        self.count("calls");
        if allowance > whole(4) && allowance * whole(100) > interval(subject.rate()) {
            return self.count("blurred");
        }
        *self.verbs.entry(call.verb()).or_default() += 1;
        let is_change = matches!(call, Call::SetRate(_) | Call::Reconfigure(_) | Call::Switch(..));
        self.count(match (call, call.request(), answer) {
            (_, _, Answer::Wait(wait)) if is_forever(wait) => "saturated",
            (_, Some((1.., _)), Answer::Wait(_)) if model.is_paused() => "taken in a pause",
            (_, Some(_), Answer::Wait(Duration::ZERO)) => "granted",
            (_, Some((_, most)), Answer::Wait(wait)) if wait == most => "just in time",
            (_, Some(_), Answer::Wait(_)) => "waited",
            _ if is_change && model.has_excess() => "change with an excess",
            _ if is_change && model.has_shadow() => "change after a booking in a pause",
            (_, _, Answer::Paused(Some(_))) => "paused",
            (_, _, Answer::Paused(None)) => "stopped",
            (_, _, Answer::Denied(Some(NANO))) => "1 ns early",
            (_, _, Answer::Denied(Some(_))) => "refused",
            (_, _, Answer::Denied(None)) => "too large",
            (Call::Resume(_), ..) if model.has_shadow() => "resumed after a booking",
            (Call::Settle(grant, used), ..) if used > model.charged(grant) => "settled up",
            (Call::Settle(grant, used), ..) if used < model.charged(grant) => "settled down",
            _ => "other",
        });
    }

    /// The verbs and cases that `holder` should have reached `least` times with `kind`, and hasn't.
    pub fn missing(&self, holder: &Holder, kind: Kind, least: u32) -> Vec<String> {
        let (is_bucket, is_window) =
            (matches!(kind, Kind::Bucket | Kind::Stepped), kind.is_window());
        let everywhere = ["granted", "1 ns early", "refused"];
        let needing_verbs = [
            (Verb::Acquire, &["waited", "just in time"][..]),
            (Verb::Pause, &["paused", "stopped", "taken in a pause"]),
            (Verb::Settle, &["settled up", "settled down"]),
        ];
        let more = needing_verbs
            .into_iter()
            .filter(|it| holder.has(it.0, kind))
            .flat_map(|it| it.1)
            .copied();
        let some = [
            ("too large", is_bucket || is_window),
            ("saturated", !is_window && holder.has(Verb::Reserve, kind)),
            ("change with an excess", is_bucket),
            ("resumed after a booking", !is_window && holder.books),
            (
                "change after a booking in a pause",
                !is_window && holder.books && holder.has(Verb::SetRate, kind),
            ),
        ];
        let some = some.into_iter().filter_map(|(case, applies)| applies.then_some(case));
        let cases = everywhere.into_iter().chain(more).chain(some);
        let cases = cases.filter(|case| self.cases.get(case) < Some(&least));
        let verbs = Verb::ALL.into_iter().filter(|&verb| holder.has(verb, kind));
        let verbs = verbs.filter(|verb| self.verbs.get(verb) < Some(&least));
        verbs.map(|verb| format!("{verb:?}")).chain(cases.map(String::from)).collect()
    }
}
