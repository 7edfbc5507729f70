//! The default denies that a policy can put its pods under.

use model::objects::{Direction, Policy};

/// What a default deny drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Isolation {
    pub direction: Direction,
    /// Whether that is only TCP, UDP and SCTP, less DHCP.
    pub is_lax: bool,
}

impl Isolation {
    pub fn all() -> impl Iterator<Item = Self> {
        [false, true].into_iter().flat_map(|is_lax| Direction::BOTH.map(|direction| Self { direction, is_lax }))
    }

    /// Those that a policy puts its pods under.
    pub fn by(policy: &Policy) -> impl Iterator<Item = Self> {
        let isolates = |direction: &Direction| policy.is_allow_list() && policy.governs(*direction);
        Direction::BOTH.into_iter().filter(isolates).map(|direction| Self { direction, is_lax: policy.is_lax() })
    }

    /// The words for it in a row's name.
    pub(super) fn words(self) -> &'static [&'static str] {
        if self.is_lax { &["lax", "deny"] } else { &["deny"] }
    }
}
