//! Real threads, pinned so that they run on all cores.

use std::sync::Barrier;
use std::thread;

pub const THREADS: usize = 8;

/// Runs `work` on [`THREADS`] threads that start together, and collects what they return.
pub fn race<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let start = Barrier::new(THREADS);
    let run = |index: usize| {
        // Not every OS can pin threads; they still race there.
        cores.iter().cycle().nth(index).map(|&core| core_affinity::set_for_current(core));
        start.wait();
        work()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || run(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
