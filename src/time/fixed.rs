//! Saturating arithmetic beyond 64 bits.

use std::time::Duration;

/// A number with 64 bits on each side of the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fixed(pub(crate) u128);

impl Fixed {
    pub(crate) const ONE: Self = Self::new(1, 0);

    #[inline]
    pub(crate) const fn new(whole: u64, fraction: u64) -> Self {
        Self(((whole as u128) << 64) + fraction as u128)
    }

    #[inline]
    pub(crate) const fn whole(self) -> u64 {
        (self.0 >> 64) as u64
    }

    #[inline]
    pub(crate) const fn fraction(self) -> u64 {
        self.0 as u64
    }

    #[inline]
    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub(crate) fn ceil(self) -> u64 {
        self.plus(Self::new(0, u64::MAX)).whole()
    }

    #[inline]
    pub(crate) fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    #[inline]
    pub(crate) fn repeated(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    #[inline]
    pub(crate) fn times(self, other: Self) -> Self {
        let fraction = u128::from(other.fraction());
        let high = u128::from(self.whole()) * fraction;
        let low = (u128::from(self.fraction()) * fraction) >> 64;
        self.repeated(other.whole()).plus(Self(high + low))
    }

    /// The quotient, or the largest number if `divisor` is zero. Too slow for the hot path.
    pub(crate) fn over(self, divisor: Self) -> Self {
        match divisor.fraction() {
            0 => Self(mul_div(self.0, 1, divisor.whole().into()).0),
            _ => Self(mul_div(self.0, Self::ONE.0, divisor.0).0),
        }
    }
}

/// The quotient and remainder of `a * b / divisor`, with no limit on the product.
pub(crate) fn mul_div(a: u128, b: u128, divisor: u128) -> (u128, u128) {
    let Some(quotient) = a.checked_div(divisor) else {
        return (u128::MAX, 0);
    };
    if let Some(product) = a.checked_mul(b) {
        return (product / divisor, product % divisor);
    }
    let shift = divisor.trailing_zeros().min(64);
    if let Ok(small) = u64::try_from(divisor >> shift) {
        return mul_div_by_limbs(a, b, small, shift);
    }
    let add = |(q1, r1): (u128, u128), (q2, r2): (u128, u128)| {
        let sum = q1.saturating_add(q2);
        match r1.checked_sub(divisor - r2) {
            Some(rest) => (sum.saturating_add(1), rest),
            None => (sum, r1 + r2),
        }
    };
    let addend = (quotient, a % divisor);
    (0..u128::BITS).rev().fold((0, 0), |sum, bit| {
        let doubled = add(sum, sum);
        match (b >> bit) & 1 {
            0 => doubled,
            _ => add(doubled, addend),
        }
    })
}

/// [`mul_div`] for a divisor of `small << shift`, by long division: twenty times as fast.
fn mul_div_by_limbs(a: u128, b: u128, small: u64, shift: u32) -> (u128, u128) {
    const LOW: u128 = u64::MAX as u128;
    let (cross, other) = ((a >> 64) * (b & LOW), (a & LOW) * (b >> 64));
    let middle = (((a & LOW) * (b & LOW)) >> 64) + (cross & LOW) + (other & LOW);
    let high = (a >> 64) * (b >> 64) + (cross >> 64) + (other >> 64) + (middle >> 64);
    let (low, small) = (a.wrapping_mul(b), u128::from(small));
    let (high_part, low_part) = (high >> shift, (low >> shift) | high.unbounded_shl(128 - shift));
    if high_part >= small {
        return (u128::MAX, 0);
    }
    let upper = (high_part << 64) | (low_part >> 64);
    let quotient = ((upper / small) << 64) | ((((upper % small) << 64) | (low_part & LOW)) / small);
    (quotient, low.wrapping_sub(quotient.wrapping_mul(small << shift)))
}

#[inline]
pub(crate) fn saturate(value: u128) -> u64 {
    u64::try_from(value).unwrap_or(u64::MAX)
}

/// Saturates at 584 years.
#[inline]
pub(crate) fn nanos(span: Duration) -> u64 {
    saturate(span.as_nanos())
}

#[cfg(all(test, not(nextfree_loom)))]
mod tests {
    use super::*;

    #[test]
    fn mul_div_keeps_products_beyond_128_bits() {
        assert_eq!(mul_div(7, 5, 3), (11, 2));
        assert_eq!(mul_div(u128::MAX, u128::MAX, u128::MAX), (u128::MAX, 0));
        assert_eq!(mul_div(1 << 100, 3 << 100, 1 << 90), (3 << 110, 0));
        assert_eq!(mul_div(u128::MAX, 3, 2).0, u128::MAX);
        let odd = u128::MAX / 5 * 3;
        assert_eq!(mul_div(odd, 1_000_003 << 60, 1_000_003 << 60), (odd, 0));
        assert_eq!(mul_div(u128::MAX - 1, 7, 15), (u128::MAX / 15 * 7 - 1, 8));
        assert_eq!(mul_div(1, 1, 0).0, u128::MAX);
    }

    #[test]
    fn times_carries_every_partial_product() {
        let one_and_a_half = Fixed::new(1, 1 << 63);
        assert_eq!(one_and_a_half.times(one_and_a_half), Fixed::new(2, 1 << 62));
        assert_eq!(Fixed::new(u64::MAX, 0).times(one_and_a_half).0, u128::MAX);
    }
}
