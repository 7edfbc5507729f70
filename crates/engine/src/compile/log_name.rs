//! The names by which ACLs appear in `ovn-controller`'s log.

use model::objects::{Direction, Id, Kind, Name, PolicyKind, Scope};

use super::key::RowKey;
use crate::northbound::implied_kind;

/// The most characters that an ACL's name may have.
const LIMIT: usize = 63;
const HASH_LENGTH: usize = 10;

/// A name such as `shop/web-to-api:ingress:0`, before it is made to fit.
pub struct LogName {
    owner: String,
    suffix: String,
}

impl LogName {
    /// `detail` is the index of a rule, or the purpose of an ACL that is for no rule.
    pub fn new(owner: &Id, direction: Direction, detail: &str) -> Self {
        match owner.kind {
            Kind::Policy(PolicyKind { scope: Scope::Cluster { tag }, .. }) => {
                Self::of_text(format!("{tag}:{}", owner.name), direction, detail)
            }
            // A policy of another kind may have the name of a NetworkPolicy. So it gets its initials, as in `shop/enp:web`.
            Kind::Policy(kind) if kind.name != implied_kind(&owner.namespace) => {
                let initials = kind.name.replace(char::is_lowercase, "").to_lowercase();
                Self::of_text(format!("{}/{initials}:{}", owner.namespace, owner.name), direction, detail)
            }
            _ => Self::of_text(owner.path(), direction, detail),
        }
    }

    pub(super) fn of_text(owner: String, direction: Direction, detail: &str) -> Self {
        Self { owner, suffix: format!(":{direction}:{detail}") }
    }

    /// If it is too long, a hash of the owner's name takes the place of that name's end.
    pub fn fitted(&self) -> Name {
        let Self { owner, suffix } = self;
        let room = LIMIT - suffix.len();
        if owner.len() <= room {
            return format!("{owner}{suffix}").into();
        }
        // No Kubernetes name has a tilde, so this is never the name of another owner.
        let hash: String = RowKey::new(owner).hash().take(HASH_LENGTH).collect();
        format!("{owner:.*}~{hash}{suffix}", room - HASH_LENGTH - 1).into()
    }
}
