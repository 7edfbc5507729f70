//! The parties that `--from` or `--to` of `matrix` names.

use std::str::FromStr;

use anyhow::ensure;
use ipnet::IpNet;
use model::fields::parse_selector;
use model::objects::{Id, Kind, Name, Selector, is_dns_label};

use super::locate::is_named;
use super::parties::{Parties, Party, PartyKind};
use super::qualify::full_name;
use super::query::did_you_mean;
use super::world::World;

#[derive(Clone)]
pub struct PartyPattern {
    text: String,
    meaning: PatternMeaning,
}

#[derive(Clone)]
enum PatternMeaning {
    /// With no namespace, it looks in all.
    Labels(Option<String>, Selector),
    /// A namespace, and a pod or a workload in it.
    Named(Name, String),
    Addresses(IpNet),
    Domain,
}

impl FromStr for PartyPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let net = text.parse().ok().or(text.parse::<std::net::IpAddr>().ok().map(IpNet::from));
        let (namespace, rest) = text.split_once('/').unwrap_or((text, "*"));
        let home = (namespace != "*").then(|| namespace.to_owned());
        let meaning = match net {
            Some(net) => PatternMeaning::Addresses(net),
            None if !text.contains('/') && text.contains('.') => PatternMeaning::Domain,
            None if home.is_some() && !is_dns_label(namespace) => {
                return Err("expected NAMESPACE, NAMESPACE/WORKLOAD, NAMESPACE/{LABELS}, an address or a name".into());
            }
            None if rest == "*" => PatternMeaning::Labels(home, Selector::default()),
            None if rest.contains(['{', '=']) => {
                PatternMeaning::Labels(home, parse_selector(rest.trim_matches(['{', '}']))?)
            }
            None => PatternMeaning::Named(namespace.into(), full_name(rest)),
        };
        Ok(Self { text: text.to_owned(), meaning })
    }
}

impl PartyPattern {
    /// For each party, whether one of the patterns takes it. Fails if one takes none, as a misspelt name would.
    pub(super) fn choose(patterns: &[Self], parties: &Parties, world: &World) -> anyhow::Result<Vec<bool>> {
        let mut chosen = vec![patterns.is_empty(); parties.list.len()];
        for pattern in patterns {
            let taken: Vec<_> = parties.list.iter().map(|party| pattern.takes(party, parties, world)).collect();
            let hint = || did_you_mean(&pattern.text, parties.list.iter().map(|party| party.name.clone()));
            ensure!(taken.contains(&true), "nothing matches {:?}{}", pattern.text, hint().unwrap_or_default());
            chosen.iter_mut().zip(taken).for_each(|(chosen, is_taken)| *chosen |= is_taken);
        }
        Ok(chosen)
    }

    fn takes(&self, party: &Party, parties: &Parties, world: &World) -> bool {
        let pods = || {
            party.members.iter().filter(|_| party.kind == PartyKind::Pods).filter_map(|name| {
                Some((name, world.cluster().pod(&Id::new(Kind::Pod, party.namespace.clone(), name.clone()))?))
            })
        };
        match &self.meaning {
            PatternMeaning::Labels(namespace, selector) => parties.is_in(party, world, namespace.as_slice(), selector),
            PatternMeaning::Named(namespace, wanted) => {
                party.namespace == *namespace
                    && pods().any(|(name, pod)| name == wanted || pod.workload.iter().any(|it| is_named(it, wanted)))
            }
            PatternMeaning::Addresses(wanted) if party.kind == PartyKind::Network => {
                let mut nets = party.members.iter().filter_map(|net| net.parse::<IpNet>().ok());
                nets.any(|net| net.contains(wanted) || wanted.contains(&net))
            }
            PatternMeaning::Addresses(wanted) => pods().flat_map(|(_, it)| &it.addresses).any(|it| wanted.contains(it)),
            PatternMeaning::Domain => party.kind == PartyKind::Domain && party.name == self.text,
        }
    }
}
