//! Which alarm a queue has. One is planned under the lock, and set after it, as that runs foreign code.

use std::time::Duration;

use crate::time::Alarm;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Setting {
    /// The age at which it rings.
    pub(super) due: Duration,
    /// The clock can't be used from here, so it gives the first sleeper some real time to keep its own.
    pub(super) stands_in: bool,
    /// An alarm can ring early, and be set again for the same time.
    number: u64,
}

#[derive(Default)]
pub(super) struct AlarmPlan {
    pub(super) cancelled: Option<Alarm>,
    pub(super) setting: Option<Setting>,
}

#[derive(Default)]
pub(super) struct AlarmSlot {
    current: Option<(Setting, Option<Alarm>)>,
    count: u64,
}

impl AlarmSlot {
    /// An alarm that is set too early is left alone, so that a busy queue doesn't set one per grant.
    pub(super) fn plan(&mut self, due: Duration, stands_in: bool) -> AlarmPlan {
        let will_do = |(it, _): &(Setting, _)| it.due <= due && (stands_in || !it.stands_in);
        if self.current.as_ref().is_some_and(will_do) {
            return AlarmPlan::default();
        }
        self.count += 1;
        let (setting, cancelled) = (Setting { due, stands_in, number: self.count }, self.clear());
        self.current = Some((setting, None));
        AlarmPlan { setting: Some(setting), ..cancelled }
    }

    pub(super) fn clear(&mut self) -> AlarmPlan {
        AlarmPlan { cancelled: self.current.take().and_then(|it| it.1), setting: None }
    }

    /// Gives `alarm` back if it is no longer wanted.
    pub(super) fn store(&mut self, setting: Setting, alarm: Alarm) -> Option<Alarm> {
        match self.current.as_mut().filter(|it| it.0 == setting) {
            Some((_, place)) => place.replace(alarm),
            None => Some(alarm),
        }
    }

    /// Takes out the alarm that is ringing, unless it has been replaced.
    pub(super) fn take(&mut self, setting: Setting) -> Option<(Setting, Option<Alarm>)> {
        self.current.take_if(|it| it.0 == setting)
    }
}
