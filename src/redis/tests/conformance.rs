//! The conformance suite, on the script. `SCRIPTS` and `SEED` are as in `tests/conformance.rs`.

use std::cell::RefCell;
use std::time::Duration;

use nextfree_support::conformance::{
    Answer, Call, Holder, LIMITER, Player, Tally, Verb, run_script,
};
use nextfree_support::model::{Kind, Scope};
use nextfree_support::{library, nanos};

use super::{Command, EPOCH, Policy, Receipt, Reply, Request, Script, Take, Terms, own_policy};
use crate::time::FOREVER;

/// A key's policy is its caller's, so every change is a `Switch`.
const REDIS_KEY: Holder = Holder {
    name: "Redis key",
    build: Replica::player,
    lacks: &[Verb::SetRate, Verb::Reconfigure, Verb::Unlimit],
    adds: &[Verb::Switch, Verb::Peek],
    is_key: true,
    tick: Duration::from_micros(1),
    has_doubles: true,
    ..LIMITER
};

thread_local!(static SCRIPT: RefCell<Option<Script>> = const { RefCell::new(None) });

/// Makes the requests that a `Key` makes, without its lease and its memory of refusals.
struct Replica {
    clock: library::ManualClock,
    birth: Duration,
    configured: Policy,
    policy: Policy,
    /// The receipts of each, the oldest first.
    grants: Vec<Vec<Receipt>>,
}

impl Replica {
    fn player(policy: library::Policy, clock: library::ManualClock) -> Player {
        SCRIPT.with_borrow(|it| it.as_ref().unwrap().set_state(None));
        // On a step, as the model counts those from its birth.
        let period = REDIS_KEY.on_tick(policy.rate().period()).as_nanos();
        let birth = nanos(EPOCH.as_nanos().next_multiple_of(period) as u64);
        let policy = own_policy(policy);
        let mut replica = Self { clock, birth, configured: policy, policy, grants: Vec::new() };
        Box::new(move |call| replica.answer(call))
    }

    fn send_under(&self, policy: Policy, request: Request) -> Reply {
        let now = self.birth + self.clock.now();
        let reply = SCRIPT.with_borrow_mut(|it| it.as_mut().unwrap().run(policy, now, request));
        let on_tick =
            |span| if span < FOREVER { REDIS_KEY.on_tick(span).min(FOREVER) } else { span };
        let [wait, until_full] = [reply.wait, reply.until_full].map(on_tick);
        Reply { wait, until_full, ..reply }
    }

    fn send(&self, request: Request) -> Reply {
        self.send_under(self.policy, request)
    }

    fn tell(&self, request: Request) -> Answer {
        self.send(request);
        Answer::Done
    }

    fn answer(&mut self, call: Call) -> Answer {
        match call {
            Call::UpTo(most) => {
                let take = Take { least: most.min(1), ..Take::now(most) };
                Answer::Count(self.send(Request::Take(take)).taken.permits.into())
            }
            Call::Available => Answer::Count(self.send(Request::Look(1)).available.into()),
            Call::Peek(policy) => Answer::Count(
                self.send_under(own_policy(policy), Request::Look(1)).available.into(),
            ),
            Call::WaitTime(0) => Answer::Wait(Duration::ZERO),
            Call::WaitTime(permits) => Answer::Wait(self.send(Request::Look(permits)).wait),
            Call::Status => {
                let reply = self.send(Request::Look(1));
                Answer::Status {
                    capacity: Terms::new(self.policy).burst(),
                    available: reply.available,
                    full_in: reply.until_full,
                    paused_for: Some(reply.pause_left).filter(|it| !it.is_zero()),
                }
            }
            Call::Refund(0) => Answer::Done,
            Call::Refund(permits) => self.tell(Request::Refund(permits)),
            Call::Settle(grant, used) => self.settle(grant, used),
            Call::Cap(permits) => self.tell(Request::Cap(permits)),
            Call::Pause(Scope::Own, span) => self.tell(Request::Command(Command::Pause(span))),
            Call::BackOff(Scope::Own, span) => self.tell(Request::Command(Command::BackOff(span))),
            Call::Resume(Scope::Own) => self.tell(Request::Command(Command::Resume)),
            Call::Reset => {
                self.policy = self.configured;
                self.tell(Request::Command(Command::Reset))
            }
            Call::Switch(policy, _) => {
                self.policy = policy.map_or(self.configured, own_policy);
                self.take(call)
            }
            _ => self.take(call),
        }
    }

    fn take(&mut self, call: Call) -> Answer {
        let (permits, patience) = call.request().expect("the holder has no other verbs");
        if permits == 0 {
            return Answer::Wait(Duration::ZERO);
        }
        // The suite takes a request for one that can be refused, which no window spreads.
        let is_request = matches!(call, Call::Request(..));
        let refusable = patience.min(Duration::MAX - nanos(is_request.into()));
        if !Terms::new(self.policy).could_grant(permits, refusable) {
            // The suite expects even this to move the key to the policy.
            self.send(Request::Take(Take::now(0)));
            return Answer::Denied(None);
        }
        let is_patient = patience == Duration::MAX;
        let whole_ticks = patience - nanos((patience.subsec_nanos() % 1_000).into());
        let request = Request::Take(Take {
            patience: if is_patient { patience } else { whole_ticks },
            books_in_pause: !(call.blocks() && is_patient),
            ..Take::now(permits)
        });
        let (began, mut reply) = (self.clock.now(), self.send(request));
        if call.blocks() && is_patient && reply.taken.permits == 0 {
            self.clock.advance(reply.pause_left);
            reply = self.send(request);
        }
        if reply.taken.permits == 0 {
            return match reply.denied(patience) {
                _ if matches!(call, Call::Reserve(_)) => Answer::Wait(Duration::MAX),
                denied if denied.is_paused() => Answer::Paused(denied.retry_after()),
                denied => Answer::Denied(denied.retry_after()),
            };
        }
        let wait = self.clock.now() - began + reply.wait;
        if call.blocks() {
            self.clock.advance(reply.wait);
        }
        self.grants.extend(is_request.then(|| vec![reply.taken]));
        Answer::Wait(wait)
    }

    fn settle(&mut self, grant: usize, used: u64) -> Answer {
        let mut receipts = std::mem::take(&mut self.grants[grant]);
        let mut charged = receipts.iter().fold(0, |sum, it| it.permits.saturating_add(sum));
        while let Some(newest) = receipts.last_mut().filter(|_| charged > used) {
            let unused = newest.split(charged - used);
            charged -= unused.permits;
            receipts.pop_if(|it| it.permits == 0);
            self.send(Request::GiveBack(unused));
        }
        while charged < used {
            let receipt = self.send(Request::Charge(used - charged)).taken;
            assert!(receipt.permits > 0, "nothing was charged");
            charged = charged.saturating_add(receipt.permits);
            receipts.push(receipt);
        }
        self.grants[grant] = receipts;
        Answer::Done
    }
}

fn conforms(kind: Kind) {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, count) = (setting("SEED", 0), setting("SCRIPTS", 200));
    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    SCRIPT.set(Some(Script::start()));
    for seed in first..first + count {
        match run_script(&REDIS_KEY, kind, seed) {
            Ok(it) => tally.add(&it),
            Err(failure) => failures.push(failure),
        }
        if failures.len() == 4 {
            break;
        }
    }
    SCRIPT.set(None);
    println!("{kind:?}: {tally:?}");
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    assert_eq!(tally.missing(&REDIS_KEY, kind, 1), [""; 0], "the scripts never reached these");
}

macro_rules! kinds {
    ($($name:ident: $kind:ident),*) => {$(
        #[test]
        #[ignore = "starts a redis-server"]
        fn $name() {
            conforms(Kind::$kind);
        }
    )*};
}

kinds!(
    bursty: Bursty,
    warming_up: WarmingUp,
    bucket: Bucket,
    stepped_bucket: Stepped,
    fixed_window: Fixed,
    sliding_window: Sliding
);
