//! What the options in `NB_Global` show to be unsafe.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use engine::northbound::{Release, VERSION_OPTION};
use model::cni::Remark;
use model::objects::Name;

use super::{Finding, Topic};

const IGNORED_TIERS: &str = "can ignore ACL tiers on a switch that has a stateful ACL in tier 0";
const LOST_GROUP: &str = "can lose a port group that is deleted and at once created again";

/// Releases with a bug that lets traffic past our ACLs, and the first release without it.
const UNSAFE_RELEASES: [(RangeInclusive<Release>, &str, &str); 3] = [
    (Release::IGNORING_TIERS, IGNORED_TIERS, "24.09.3"),
    (Release(25, 9, 0)..=Release(25, 9, 3), LOST_GROUP, "25.09.4"),
    (Release(26, 3, 0)..=Release(26, 3, 1), LOST_GROUP, "26.03.2"),
];

pub fn findings(options: &BTreeMap<Name, Name>) -> Vec<Finding> {
    let drops_by_default = options.get("default_acl_drop").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let option = Remark::about(
        drops_by_default.then_some("NB_Global"),
        "With options:default_acl_drop=true, OVN drops the traffic that no policy governs.",
        "Remove it with `ovn-nbctl remove NB_Global . options default_acl_drop`.",
    );
    let mut findings = Vec::from_iter(option.map(|remark| Topic::UnsafeOption.finding(remark)));
    if let Some(release) = options.get(VERSION_OPTION).and_then(|version| Release::parse(version)) {
        for (_, bug, fixed) in UNSAFE_RELEASES.iter().filter(|(releases, ..)| releases.contains(&release)) {
            let (message, fix) = (format!("OVN {release} {bug}."), format!("Upgrade to {fixed} or later."));
            findings.push(Topic::UnsafeRelease.finding(Remark::new(message, vec!["ovn-northd".to_owned()], fix)));
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_releases_with_a_known_bug_are_hazards() {
        let is_unsafe = |release: &&str| {
            !findings(&[("northd_internal_version".into(), format!("{release}-20.41.0-77.6").into())].into()).is_empty()
        };
        let releases = [
            "23.03.1",
            "23.06.0",
            "24.09.2",
            "24.09.3",
            "25.03.0",
            "25.09.3",
            "25.09.4",
            "26.03.1",
            "26.03.2",
            "x",
            "24.03.5+g15f",
            "25.09.1~git",
        ];
        assert_eq!(
            releases.into_iter().filter(is_unsafe).collect::<Vec<_>>(),
            ["23.06.0", "24.09.2", "25.09.3", "26.03.1", "24.03.5+g15f", "25.09.1~git"]
        );
    }
}
