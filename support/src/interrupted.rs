//! A manual clock that runs other calls in the middle of one, as if its thread were preempted.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nextfree::Clock;
use portable_atomic::AtomicU64;

type Interruption = (u64, Box<dyn FnOnce() + Send>);

#[derive(Default)]
pub struct Interrupted {
    now: Mutex<Duration>,
    readings: AtomicU64,
    next: Mutex<Option<Interruption>>,
}

impl Interrupted {
    pub fn new() -> (Arc<Self>, Clock) {
        let control = Arc::new(Self::default());
        (Arc::clone(&control), Clock::custom(move || control.read(), |_| {}))
    }

    fn read(&self) -> Duration {
        let (now, count) = (*self.now.lock().unwrap(), self.readings.fetch_add(1, SeqCst) + 1);
        let due = self.next.lock().unwrap().take_if(|(at, _)| *at == count);
        if let Some((_, work)) = due {
            std::thread::spawn(work).join().unwrap();
        }
        now
    }

    pub fn set(&self, now: Duration) {
        *self.now.lock().unwrap() = now;
    }

    pub fn readings(&self) -> u64 {
        self.readings.load(SeqCst)
    }

    /// Runs `other` just after the `nth` reading that `call` takes, or after `call` if it takes fewer.
    pub fn race<T>(
        &self,
        nth: u64,
        other: impl FnOnce() + Send + 'static,
        call: impl FnOnce() -> T,
    ) -> T {
        *self.next.lock().unwrap() = Some((self.readings() + nth, Box::new(other)));
        let answer = call();
        let unused = self.next.lock().unwrap().take();
        if let Some((_, other)) = unused {
            other();
        }
        answer
    }
}
