//! A limiter on a counter that misbehaves.

use std::sync::{Arc, Mutex};

use super::*;
use crate::{Bucket, Clock, Limiter, Rate};

const FREQUENCY: Frequency = Frequency(Fixed::new(3, 0));
const HOUR: Duration = Duration::from_secs(3_600);

/// The OS's time, what each core's counter adds to it, and one thread on each core.
struct Machine {
    os: Duration,
    errors: [u64; 2],
    anchors: [Anchor; 2],
    /// The thread that is running, and its core.
    running: (usize, usize),
    os_reads: u64,
}

impl Machine {
    fn read(&mut self) -> Duration {
        let ((thread, core), os) = (self.running, FREQUENCY.counts(self.os));
        let raw = os.wrapping_add(self.errors[core]);
        let counts = self.anchors[thread].time(raw).unwrap_or_else(|| {
            self.anchors[thread] = Anchor::new(raw, os, raw, FREQUENCY);
            self.os_reads += 1;
            os
        });
        Duration::from_nanos(counts / 3)
    }
}

/// A limiter of 1,000/s that has been running for 8 hours.
fn limiter(capacity: u64) -> (Limiter, Arc<Mutex<Machine>>) {
    let (os, anchors) = (Duration::ZERO, [Anchor::NONE; 2]);
    let machine =
        Arc::new(Mutex::new(Machine { os, errors: [0; 2], anchors, running: (0, 0), os_reads: 0 }));
    let shared = Arc::clone(&machine);
    let clock = Clock::custom(move || shared.lock().unwrap().read(), drop);
    let limiter =
        Limiter::with_clock(Bucket::new(Rate::per_second(1_000), capacity), clock).unwrap();
    machine.lock().unwrap().os = 8 * HOUR;
    (limiter, machine)
}

/// The grants in one second of trying every 10 µs.
fn one_second(limiter: &Limiter, machine: &Mutex<Machine>) -> u64 {
    let step = |_| {
        machine.lock().unwrap().os += Duration::from_micros(10);
        limiter.try_acquire_up_to(u64::MAX)
    };
    (0..100_000).map(step).sum()
}

#[test]
fn a_counter_that_restarts_or_jumps_costs_nothing_and_earns_nothing() {
    let spans = [Duration::from_micros(50), Duration::from_millis(7), 8 * HOUR, 300_000 * HOUR];
    let jumps = spans.map(|span| FREQUENCY.counts(span));
    for jump in jumps.into_iter().chain(jumps.map(u64::wrapping_neg)) {
        let (limiter, machine) = limiter(10);
        assert_eq!(limiter.try_acquire_up_to(99), 10);
        machine.lock().unwrap().errors[0] = jump;
        assert_eq!([(); 2].map(|()| one_second(&limiter, &machine)), [1_000; 2], "{jump}");
    }
}

#[test]
fn a_core_whose_counter_lags_causes_no_wrong_refusal() {
    for (lag, threads) in [(1, 2), (50, 2), (5_000_000, 2), (50, 1), (5_000_000, 1)] {
        let (limiter, machine) = limiter(1);
        machine.lock().unwrap().errors[1] =
            FREQUENCY.counts(Duration::from_micros(lag)).wrapping_neg();
        for turn in 0..100 {
            // Either two threads take turns, or one moves between the cores.
            machine.lock().unwrap().running = (turn % threads, turn % 2);
            assert_eq!(limiter.try_acquire(1), Ok(()), "{lag} µs, turn {turn}");
            machine.lock().unwrap().os += Duration::from_millis(1);
        }
    }
}

#[test]
fn the_os_clock_is_read_once_in_100_microseconds() {
    let (limiter, machine) = limiter(10);
    one_second(&limiter, &machine);
    assert_eq!(machine.lock().unwrap().os_reads, 1 + 10_000);
}

#[test]
fn a_reading_of_the_os_clock_that_was_interrupted_is_not_built_on() {
    let after = |counts: u64| Anchor::new(500, 9_000, 500 + counts, FREQUENCY).time(510 + counts);
    assert_eq!([60, 3_000, 3_001].map(after), [Some(9_010), Some(9_010), None]);
}

#[test]
fn the_counter_is_used_if_the_kernel_lists_it_whichever_it_runs_on() {
    let lists = ["kvm-clock tsc acpi_pm \n", "arch_sys_counter\n", "kvm-clock tsc-early hpet", ""];
    assert_eq!(lists.map(lists_counter), [true, true, false, false]);
}
