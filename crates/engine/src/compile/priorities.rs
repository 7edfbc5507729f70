//! OVN priorities for the rules of cluster policies.

/// The top of a tier is kept for essential traffic, and the bottom for the admission gate.
pub const GATE_PASS: u16 = 2;
pub const GATE_DROP: u16 = 1;
pub const RECHECK: u16 = 0;
pub const LOWEST_OF_RULES: u16 = 3;
const LOWEST: u32 = LOWEST_OF_RULES as u32;
/// Each of these gets an equal band of OVN priorities. A policy with more rules spills into the next band.
const POLICY_PRIORITIES: u32 = 1002;

/// Gives each policy the OVN priority of its first rule; the others count down from it.
///
/// `policies` holds the priority and rule count of each, in the order of
/// evaluation. A policy starts at its priority's own band unless earlier
/// policies have spilled into it, so one edit seldom moves another
/// policy. The last policies get `None` if the tier cannot hold every rule.
pub fn allocate(policies: &[(u16, usize)], top_of_tier: u16) -> Vec<Option<u16>> {
    let highest = u32::from(top_of_tier) - 1;
    let (mut sizes, mut remaining) = (Vec::new(), 0u32);
    for (_, rules) in policies {
        let size = u32::try_from(*rules).unwrap_or(u32::MAX);
        if remaining.saturating_add(size) > highest - LOWEST + 1 {
            break;
        }
        remaining += size;
        sizes.push(size);
    }
    let mut next = highest;
    let mut first_priorities = vec![None; policies.len()];
    for ((first_priority, (priority, _)), size) in first_priorities.iter_mut().zip(policies).zip(sizes) {
        let band = highest.saturating_sub(highest / POLICY_PRIORITIES * u32::from(*priority));
        let start = next.min(band.max(LOWEST + remaining - 1));
        *first_priority = u16::try_from(start).ok();
        next = start - size;
        remaining -= size;
    }
    first_priorities
}

#[cfg(test)]
mod tests {
    use model::cni::TOP_OF_TIER;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_policy_with_a_priority_of_its_own_never_moves() {
        let every: Vec<_> = (0..=1000).map(|priority| (priority, 25)).collect();
        for (policy, first_priority) in every.iter().zip(allocate(&every, TOP_OF_TIER)) {
            assert_eq!(allocate(&[*policy], TOP_OF_TIER), [first_priority]);
        }
    }

    #[test]
    fn an_overfull_tier_drops_its_last_policies() {
        let first_priorities = allocate(&[(1000, 25); 1400], TOP_OF_TIER);
        assert_eq!(first_priorities.iter().position(Option::is_none), Some(32764 / 25));
    }

    proptest! {
        #[test]
        fn rules_keep_their_order_and_stay_in_range(mut policies in prop::collection::vec((990..=1000u16, 0..=25usize), 0..200), top in prop::sample::select(&[2002, TOP_OF_TIER][..])) {
            policies.sort_by_key(|(priority, _)| *priority);
            let mut above = usize::from(top);
            for ((_, rules), first_priority) in policies.iter().zip(allocate(&policies, top)) {
                let Some(first_priority) = first_priority.map(usize::from) else {
                    prop_assert!(policies.iter().map(|(_, rules)| rules).sum::<usize>() > usize::from(top - 3));
                    break;
                };
                prop_assert!(first_priority < above);
                above = first_priority + 1 - rules;
                prop_assert!(above > usize::from(GATE_PASS));
            }
        }
    }
}
