//! The lists that an `All` can be made of.

use super::definition::Limit;
use crate::error::Denied;

/// A list of [`Limit`]s: a tuple of up to eight, an array, a slice or a `Vec`.
pub trait Members: Sync {
    /// The member at `index`, or `None` past the end.
    fn member(&self, index: usize) -> Option<&dyn Limit>;

    /// Applies `step` to each member as its own type, until that fails.
    #[doc(hidden)]
    fn each(&self, step: &mut impl Step) -> Result<(), Denied> {
        let mut members = (0..).map_while(|index| Some((index, self.member(index)?)));
        members.try_for_each(|(index, member)| step.on(index, member))
    }
}

/// A closure that is generic over the member's type.
pub trait Step {
    fn on(&mut self, index: usize, member: &(impl Limit + ?Sized)) -> Result<(), Denied>;
}

impl<L: Limit> Members for [L] {
    #[inline]
    fn member(&self, index: usize) -> Option<&dyn Limit> {
        Some(self.get(index)?)
    }

    #[inline(always)]
    fn each(&self, step: &mut impl Step) -> Result<(), Denied> {
        for (index, member) in self.iter().enumerate() {
            step.on(index, member)?;
        }
        Ok(())
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty => $inner:ty),*) => {$(
        impl<$($generics)*> Members for $list {
            #[inline]
            fn member(&self, index: usize) -> Option<&dyn Limit> {
                <$inner>::member(self, index)
            }

            #[inline(always)]
            fn each(&self, step: &mut impl Step) -> Result<(), Denied> {
                <$inner>::each(self, step)
            }
        }
    )*};
}

lists!([L: Limit, const N: usize] [L; N] => [L], [L: Limit] Vec<L> => [L], [M: Members + ?Sized] &M => M);

macro_rules! tuples {
    ($(($($index:tt $name:ident)*))*) => {$(
        impl<$($name: Limit),*> Members for ($($name,)*) {
            #[inline]
            fn member(&self, index: usize) -> Option<&dyn Limit> {
                [$(&self.$index as &dyn Limit),*].get(index).copied()
            }

            #[inline(always)]
            fn each(&self, step: &mut impl Step) -> Result<(), Denied> {
                $(step.on($index, &self.$index)?;)*
                Ok(())
            }
        }
    )*};
}

tuples! {
    (0 A)
    (0 A 1 B)
    (0 A 1 B 2 C)
    (0 A 1 B 2 C 3 D)
    (0 A 1 B 2 C 3 D 4 E)
    (0 A 1 B 2 C 3 D 4 E 5 F)
    (0 A 1 B 2 C 3 D 4 E 5 F 6 G)
    (0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H)
}
