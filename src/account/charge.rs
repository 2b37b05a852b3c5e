//! What a grant keeps of each account.

use std::cell::Cell;

use super::receipt::Receipt;
use super::verbs::{Account, AccountId};

/// A receipt in a grant, with the account that wrote it.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    pub(crate) account: AccountId,
    pub(crate) receipt: Receipt,
    /// The account's [`tally`](Account::tally), with these permits.
    pub(crate) tally: u64,
}

impl Charge {
    pub(crate) fn new(account: &(impl Account + ?Sized), receipt: Receipt) -> Self {
        Self { account: account.id(), receipt, tally: account.tally(receipt.permits) }
    }

    /// Takes `permits` if they are at hand and nobody is waiting, and says whether it did.
    #[inline(always)]
    pub(crate) fn take_if_quiet(&mut self, account: &impl Account, permits: u64) -> bool {
        let receipt = Cell::from_mut(&mut self.receipt);
        let is_taken = account.is_quiet() && account.take_if_due(permits, receipt);
        if is_taken {
            (self.account, self.tally) = (account.id(), account.tally(permits));
        }
        is_taken
    }
}

impl Default for Charge {
    #[inline(always)]
    fn default() -> Self {
        Self { account: AccountId::default(), receipt: Receipt::at_hand(0), tally: 0 }
    }
}
