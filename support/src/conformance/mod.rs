//! One suite for every limit: scripts of all the verbs, with each answer checked twice.
//!
//! [`Dice`] turn bytes into settings and [`Call`]s. A [`Holder`] puts those to a real limit. The
//! [`Referee`] compares each [`Answer`] with the exact [model](crate::model), and the [`Log`] checks
//! the promises that need no model. A [`Check`] does all that, and keeps a [`Tally`].
//!
//! To check another limit, add it to [`HOLDERS`].

mod calls;
mod check;
mod dice;
mod envelope;
mod holders;
mod log;
mod referee;
mod scripts;
mod subject;
mod tally;

pub use calls::{Answer, Call, Verb};
pub use check::Check;
pub use dice::Dice;
pub use envelope::Envelope;
pub use holders::{HOLDERS, Holder, LIMITER, Player, put_to_limiter};
pub use log::Log;
pub use referee::Referee;
pub use scripts::run_script;
pub use subject::Subject;
pub use tally::Tally;
