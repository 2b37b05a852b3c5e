//! The model itself answers as Guava, juju and x/time did.

use std::time::Duration;

use nextfree_support::model::Model;
use nextfree_support::model::exact::{duration, whole};
use nextfree_support::trace::{Answer, Call, GUAVA, JUJU, XTIME, XTIME_SET_LIMIT, parse};

fn answer(model: &mut Model, call: Call) -> Answer {
    let (view, exact) = (model.view(), whole(0));
    match call {
        Call::Reserve(permits) => answer(model, Call::Within(permits, Duration::MAX)),
        Call::Within(permits, max_wait) => match duration(&view.wait(permits, &exact)) {
            wait if wait > max_wait => Answer::Denied,
            wait => {
                model.take(permits, wait);
                Answer::Wait(wait)
            }
        },
        Call::UpTo(most) => {
            let taken = view.available(&exact).clamp(0, most.into());
            model.take(taken as u64, Duration::ZERO);
            Answer::Count(taken as i64)
        }
        Call::Available => Answer::Count(view.available(&exact) as i64),
        Call::SetRate(rate) => {
            assert!(model.set_rate(rate));
            Answer::Done
        }
    }
}

#[test]
fn the_model_passes_the_reference_traces() {
    for case in [GUAVA, JUJU, XTIME, XTIME_SET_LIMIT].into_iter().flat_map(parse) {
        let mut model = Model::new(case.policy);
        for line in case.lines {
            model.advance(line.time - duration(model.now()));
            line.expect(answer(&mut model, line.call), case.tolerance);
        }
    }
}
