//! Tests against a real kube-apiserver and real OVN. Run them with `hack/test`.

#[macro_use]
mod support;

mod addresses;
mod admin_policy;
mod agent;
mod api_faults;
mod applying;
mod availability;
mod chart;
mod check;
mod cluster_policy;
mod cni_settings;
mod cnis;
mod commands;
mod connections;
mod converting;
mod deployment;
mod domain_names;
mod extended_policy;
mod faults;
mod flows;
mod image;
mod kube_ovn_features;
mod limited_rights;
mod matches;
mod monitoring;
mod networks;
mod optimised;
mod oracle;
mod packets;
mod plugin;
mod probes;
mod proofs;
mod reaching;
mod remotes;
mod services;
mod setup;
mod staging;
mod suggestions;
mod tenants;
mod upgrade;
mod vpcs;
mod waiting;
mod whole_network;
