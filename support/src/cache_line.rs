//! Cores that call one limiter, whose word is in one cache line.
//!
//! A call loads the word, computes, and swaps. The line is held by one core, or shared by those who
//! have loaded it since the last swap. A core that lacks it queues for a transfer, and there is one
//! transfer at a time. Writing the flag that asks for a turn, or reading it after a change, takes one
//! more, which doesn't queue. Times are nanoseconds.

// The library's own source, which is private to it.
#[path = "../../src/packed/backoff.rs"]
mod backoff;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use backoff::{ASK_AFTER, TRIES, next_wait};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub cores: usize,
    /// From the load to the swap, which includes the clock read.
    pub compute: f64,
    /// How many times as long the first core takes for that.
    pub slowness: f64,
    /// From the swap to the next call, on average.
    pub between_calls: f64,
    pub transfer: f64,
    pub duration: f64,
}

#[derive(Debug)]
pub struct Outcome {
    /// Millions a second.
    pub grants: f64,
    /// The grants of the core that got fewest, over an equal share.
    pub least_share: f64,
    /// The time that a call takes.
    pub mean: f64,
    /// That includes the calls that haven't ended.
    pub slowest: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    Load,
    Swap,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// It begins a call, or has waited.
    Starts,
    ReadsFlag,
    Wants(Access),
    /// Halfway through a transfer, the other cores give the line up.
    Takes(Access),
    Has(Access),
}

#[derive(Clone, Default)]
struct Core {
    has_line: bool,
    /// The number of swaps that had succeeded when it loaded.
    loaded: u64,
    /// Its last wait in microseconds, or zero, and the tries that it has lost since.
    wait: usize,
    lost: u32,
    /// The number of the flag's changes when it last read that.
    flag_read: u64,
    called_at: f64,
    grants: u64,
}

struct Machine {
    setup: Setup,
    now: f64,
    events: BinaryHeap<Reverse<(u64, usize, Event)>>,
    cores: Vec<Core>,
    owner: Option<usize>,
    /// The first is being served.
    transfers: VecDeque<(usize, Access)>,
    swaps: u64,
    /// The last wait of the core that is asking for a turn, or zero.
    flag: usize,
    flag_changes: u64,
    time_in_calls: f64,
    slowest: f64,
    random: fastrand::Rng,
}

pub fn simulate(setup: Setup) -> Outcome {
    let mut machine = Machine {
        setup,
        now: 0.0,
        events: BinaryHeap::new(),
        cores: vec![Core::default(); setup.cores],
        owner: None,
        transfers: VecDeque::new(),
        swaps: 0,
        flag: 0,
        flag_changes: 0,
        time_in_calls: 0.0,
        slowest: 0.0,
        random: fastrand::Rng::with_seed(1),
    };
    (0..setup.cores).for_each(|core| machine.call_later(core, 0.0));
    while machine.now < setup.duration {
        machine.step();
    }
    let Machine { cores, swaps, now, time_in_calls, slowest, .. } = machine;
    let fewest = cores.iter().map(|core| core.grants).min().unwrap();
    Outcome {
        grants: swaps as f64 / now * 1e3,
        least_share: fewest as f64 * setup.cores as f64 / swaps as f64,
        mean: time_in_calls / swaps as f64,
        slowest: cores.iter().map(|core| now - core.called_at).fold(slowest, f64::max),
    }
}

impl Machine {
    fn at(&mut self, time: f64, core: usize, event: Event) {
        // The bits of positive floats sort as they do.
        self.events.push(Reverse((time.to_bits(), core, event)));
    }

    /// The span varies by a quarter either way, as on a real machine.
    fn after(&mut self, span: f64, core: usize, event: Event) {
        let span = span * (0.75 + self.random.f64() / 2.0);
        self.at(self.now + span, core, event);
    }

    fn call_later(&mut self, core: usize, delay: f64) {
        let time = self.now + delay - self.setup.between_calls * (1.0 - self.random.f64()).ln();
        (self.cores[core].called_at, self.cores[core].wait) = (time, 0);
        self.at(time, core, Event::Starts);
    }

    fn step(&mut self) {
        let Reverse((at, core, event)) = self.events.pop().unwrap();
        self.now = f64::from_bits(at);
        match event {
            Event::Starts if self.cores[core].flag_read != self.flag_changes => {
                self.at(self.now + self.setup.transfer, core, Event::ReadsFlag);
            }
            Event::Starts | Event::ReadsFlag => self.read_flag(core),
            Event::Wants(Access::Load) if self.cores[core].has_line => self.load(core),
            Event::Wants(Access::Swap) if self.owner == Some(core) => self.swap(core),
            Event::Wants(access) => {
                self.transfers.push_back((core, access));
                if self.transfers.len() == 1 {
                    self.start_transfer();
                }
            }
            Event::Takes(access) => {
                self.owner = None;
                if access == Access::Swap {
                    self.cores.iter_mut().for_each(|it| it.has_line = false);
                }
                self.after(self.setup.transfer / 2.0, core, Event::Has(access));
            }
            Event::Has(access) => {
                self.cores[core].has_line = true;
                self.transfers.pop_front();
                self.start_transfer();
                match access {
                    Access::Load => self.load(core),
                    Access::Swap => self.swap(core),
                }
            }
        }
    }

    fn start_transfer(&mut self) {
        if let Some(&(core, access)) = self.transfers.front() {
            self.after(self.setup.transfer / 2.0, core, Event::Takes(access));
        }
    }

    fn load(&mut self, core: usize) {
        self.cores[core].loaded = self.swaps;
        let slowness = if core == 0 { self.setup.slowness } else { 1.0 };
        self.after(self.setup.compute * slowness, core, Event::Wants(Access::Swap));
    }

    /// Returns how long that takes.
    fn set_flag(&mut self, core: usize, to: usize) -> f64 {
        self.flag_changes += u64::from(std::mem::replace(&mut self.flag, to) != to);
        let read = std::mem::replace(&mut self.cores[core].flag_read, self.flag_changes);
        if read == self.flag_changes { 0.0 } else { self.setup.transfer }
    }

    /// From here on it follows `retry` in `src/state/cas.rs`.
    fn read_flag(&mut self, core: usize) {
        self.cores[core].flag_read = self.flag_changes;
        match self.flag > self.cores[core].wait {
            true => self.stand_back(core),
            false => self.at(self.now, core, Event::Wants(Access::Load)),
        }
    }

    fn swap(&mut self, core: usize) {
        self.owner = Some(core);
        let this = &mut self.cores[core];
        if this.loaded == self.swaps {
            (self.swaps, this.grants) = (self.swaps + 1, this.grants + 1);
            self.time_in_calls += self.now - this.called_at;
            self.slowest = self.slowest.max(self.now - this.called_at);
            let is_answered = this.wait > 0 && this.wait >= self.flag;
            let delay = if is_answered { self.set_flag(core, 0) } else { 0.0 };
            return self.call_later(core, delay);
        }
        this.lost += 1;
        if this.wait == 0 || this.lost == TRIES {
            return self.stand_back(core);
        }
        let (wait, asks) = (this.wait, this.lost >= ASK_AFTER && this.wait > self.flag);
        let delay = if asks { self.set_flag(core, wait) } else { 0.0 };
        self.at(self.now + delay, core, Event::Wants(Access::Load));
    }

    fn stand_back(&mut self, core: usize) {
        let this = &mut self.cores[core];
        let wait = next_wait(this.wait);
        (this.wait, this.lost) = (wait, 0);
        self.at(self.now + 1e3 * wait as f64, core, Event::Starts);
    }
}
