// Included by `src/sync.rs` in place of the real primitives.

pub(crate) use loom::lazy_static;
pub(crate) use loom::sync::atomic::fence;
pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};

macro_rules! loom_thread_local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = const { $value:expr };) => {
        $(#[$doc])* static $name: crate::sync::LocalKey<$type> = crate::sync::LocalKey(|| $value);
    };
}
pub(crate) use loom_thread_local as thread_local;

/// All of one thread's locals, each with the address of its key.
type Locals = [std::cell::OnceCell<(usize, Box<dyn std::any::Any + Send>)>; 4];

loom::thread_local!(static LOCALS: std::cell::RefCell<Locals> = Default::default());

/// loom's own are dropped only after `join` has returned, so a model couldn't wait for an exit.
pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

impl<T: Send + 'static> LocalKey<T> {
    pub(crate) fn with<R>(&'static self, look: impl FnOnce(&T) -> R) -> R {
        self.try_with(look).unwrap()
    }

    pub(crate) fn try_with<R>(
        &'static self,
        look: impl FnOnce(&T) -> R,
    ) -> Result<R, loom::thread::AccessError> {
        let key = std::ptr::from_ref(self).addr();
        LOCALS.try_with(|locals| {
            let locals = locals.borrow();
            let mut filled = locals.iter().map(|it| it.get_or_init(|| (key, Box::new(self.0()))));
            let (_, value) = filled.find(|it| it.0 == key).expect("`Locals` is too short");
            look(value.downcast_ref().unwrap())
        })
    }
}

impl crate::Sharded {
    /// Exchanges this thread's locals for `other`, so that a model can act as a thread of its choice.
    /// Dropping them is that thread's exit.
    pub fn swap_thread_locals(other: &mut Locals) {
        LOCALS.with(|locals| std::mem::swap(&mut *locals.borrow_mut(), other));
    }
}

/// loom's, with a place to stall before each access.
#[derive(Debug, Default)]
pub(crate) struct AtomicU64(loom::sync::atomic::AtomicU64);

std::thread_local! {
    /// Of the real thread, on which loom runs all of a model's.
    static STALLS: std::cell::RefCell<Option<std::rc::Rc<loom::sync::atomic::AtomicBool>>> =
        const { std::cell::RefCell::new(None) };
}

impl AtomicU64 {
    pub(crate) fn new(value: u64) -> Self {
        Self(value.into())
    }
}

impl std::ops::Deref for AtomicU64 {
    type Target = loom::sync::atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        // Stores to one word all conflict, so loom switches threads at each. Nobody loads it, so it orders nothing.
        if let Some(word) = STALLS.with_borrow(Clone::clone) {
            word.store(true, Ordering::Relaxed);
        }
        &self.0
    }
}

impl crate::Limiter {
    /// Whether loom tries a preemption before every access, and not only where it sees a conflict.
    pub fn stall_anywhere(stalls: bool) {
        STALLS.set(stalls.then(Default::default));
    }
}

/// loom has no 128-bit atomic, and a mutex in its place would hide weak orderings. This gives each
/// value a number and keeps that in a loom atomic, so the caller's orderings are the ones checked.
#[derive(Debug)]
pub(crate) struct AtomicU128 {
    number: AtomicU64,
    /// Invisible to loom, so it orders nothing.
    values: std::sync::Mutex<Vec<u128>>,
}

impl AtomicU128 {
    pub(crate) fn new(value: u128) -> Self {
        Self {
            number: AtomicU64::new(0),
            values: vec![value].into(),
        }
    }

    fn number_of(&self, value: u128) -> u64 {
        let mut values = self.values.lock().unwrap();
        let known = values.iter().position(|&other| other == value);
        known.unwrap_or_else(|| {
            values.push(value);
            values.len() - 1
        }) as u64
    }

    fn value_of(&self, number: u64) -> u128 {
        self.values.lock().unwrap()[number as usize]
    }

    pub(crate) fn load(&self, order: Ordering) -> u128 {
        self.value_of(self.number.load(order))
    }

    pub(crate) fn store(&self, value: u128, order: Ordering) {
        self.number.store(self.number_of(value), order);
    }

    pub(crate) fn compare_exchange_weak(
        &self,
        old: u128,
        new: u128,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u128, u128> {
        let (old, new) = (self.number_of(old), self.number_of(new));
        self.number
            .compare_exchange_weak(old, new, success, failure)
            .map(|number| self.value_of(number))
            .map_err(|number| self.value_of(number))
    }
}

/// loom has none. The flag shows it the orderings of the real one.
pub(crate) struct OnceLock<T> {
    is_set: loom::sync::atomic::AtomicBool,
    /// It was made with its value, so loom has nothing to explore.
    is_preset: bool,
    setter: Mutex<()>,
    value: std::sync::OnceLock<T>,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        Self { is_preset: true, value: value.into(), ..Self::new() }
    }
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        let (setter, value) = (Mutex::new(()), std::sync::OnceLock::new());
        Self { is_set: false.into(), is_preset: false, setter, value }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        (self.is_preset || self.is_set.load(Ordering::Acquire)).then(|| self.value.get())?
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        let _setter = self.setter.lock().unwrap();
        let value = self.value.get_or_init(make);
        self.is_set.store(true, Ordering::Release);
        value
    }
}

/// loom has none. As in [`AtomicU128`], a loom atomic has the number of the value.
pub(crate) struct ArcSwapOption<T> {
    number: AtomicU64,
    values: std::sync::Mutex<Vec<Option<std::sync::Arc<T>>>>,
}

impl<T> Default for ArcSwapOption<T> {
    fn default() -> Self {
        Self { number: AtomicU64::new(0), values: vec![None].into() }
    }
}

impl<T> ArcSwapOption<T> {
    pub(crate) fn load(&self) -> Box<Option<std::sync::Arc<T>>> {
        Box::new(self.load_full())
    }

    pub(crate) fn load_full(&self) -> Option<std::sync::Arc<T>> {
        let number = self.number.load(Ordering::Acquire);
        self.values.lock().unwrap()[number as usize].clone()
    }

    pub(crate) fn store(&self, value: Option<std::sync::Arc<T>>) {
        let mut values = self.values.lock().unwrap();
        values.push(value);
        let number = values.len() as u64 - 1;
        drop(values);
        self.number.store(number, Ordering::Release);
    }
}
