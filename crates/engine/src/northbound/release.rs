//! The release of OVN, as `ovn-northd` tells it in `NB_Global`.

use std::ops::RangeInclusive;

use derive_more::Display;

/// The key in `NB_Global`'s options. Its value starts with the release, as in `25.03.0-20.41.0-77.6`.
/// A vendor's build may have more after the release, such as `+g1533681`.
pub const VERSION_OPTION: &str = "northd_internal_version";

/// Year, month and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{_0}.{_1:02}.{_2}")]
pub struct Release(pub u32, pub u32, pub u32);

impl Release {
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
    }

    /// In these releases northd can put the ACLs of all tiers into one.
    pub const IGNORING_TIERS: RangeInclusive<Self> = Self(23, 6, 0)..=Self(24, 9, 2);

    /// In these releases a `pass` that logs is a syntax error, and the whole ACL is lost.
    pub fn loses_a_logged_pass(self) -> bool {
        matches!(self, Self(23, 6 | 9, ..4) | Self(24, 3, ..2))
    }
}
