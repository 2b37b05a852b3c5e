//! How many permits each of a row of fixed windows has.

/// Beyond this, neighbours are merged and count as the fuller one. That only makes refunds smaller.
pub(super) const MOST_RUNS: usize = 64;

/// Windows in a row that have the same count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Run {
    pub(super) windows: u64,
    pub(super) count: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Counts(Vec<Run>);

impl Counts {
    pub(super) fn runs(&self) -> &[Run] {
        &self.0
    }

    pub(super) fn windows(&self) -> u64 {
        self.0.iter().map(|run| run.windows).sum()
    }

    pub(super) fn push(&mut self, windows: u64, count: u64) {
        match self.0.last_mut() {
            _ if windows == 0 => {}
            Some(last) if last.count == count => last.windows += windows,
            _ => self.0.push(Run { windows, count }),
        }
        if self.0.len() > MOST_RUNS {
            let Run { windows, count } = self.0.remove(2);
            self.0[1] =
                Run { windows: self.0[1].windows + windows, count: self.0[1].count.max(count) };
        }
    }

    /// The windows from the index `from` up to `to`.
    pub(super) fn part(&self, from: u64, to: u64) -> Self {
        let (mut part, mut start) = (Self::default(), 0);
        for run in &self.0 {
            part.push((start + run.windows).min(to).saturating_sub(start.max(from)), run.count);
            start += run.windows;
        }
        part
    }

    /// Removes the last windows, for as long as they have `count`.
    pub(super) fn trim(&mut self, count: u64) {
        self.0.pop_if(|run| run.count == count);
    }

    /// Takes `permits` off the last windows.
    pub(super) fn remove_newest(&mut self, mut permits: u64) {
        while let Some(Run { windows, count }) = self.0.pop() {
            match windows.checked_mul(count).and_then(|all| permits.checked_sub(all)) {
                Some(rest) => permits = rest,
                None => {
                    self.push(windows - permits / count - 1, count);
                    return self.push(1, count - permits % count);
                }
            }
        }
    }

    /// Takes up to `permits` off the window at `index`.
    pub(super) fn remove_from(&mut self, index: u64, permits: u64) {
        let (one, after) = (self.part(index, index + 1), self.part(index + 1, u64::MAX));
        *self = self.part(0, index);
        one.0.iter().for_each(|run| self.push(1, run.count.saturating_sub(permits)));
        after.0.iter().for_each(|run| self.push(run.windows, run.count));
    }
}
