//! The flags of the commands that put a question to every node.

use std::time::Duration;

use clap::Args;
use model::objects::Name;

use super::live::LiveOptions;
use super::options::NamespaceFilter;
use crate::clients::relay::{Asker, Responders};

#[derive(Args, Default)]
pub struct AddressOption {
    /// Ask the process at this address, which asks the others, and do not go through the API server's proxy
    #[arg(long, value_name = "HOST:PORT", help_heading = "Cluster")]
    address: Option<http::uri::Authority>,
}

impl AddressOption {
    pub fn is_given(&self) -> bool {
        self.address.is_some()
    }

    pub async fn asker(
        &self,
        responders: &'static Responders,
        live: &LiveOptions,
        namespaces: &NamespaceFilter,
    ) -> anyhow::Result<Asker> {
        let (client, address) = (live.client().await?, self.address.as_ref().map(ToString::to_string));
        let mut listed: Vec<_> = namespaces.listed().iter().map(Name::from).collect();
        listed.sort();
        listed.dedup();
        let own = namespaces.or_own(client.default_namespace());
        Asker::new(client, responders, address, listed, own).await
    }
}

/// How long a command pauses before it asks again.
pub const PAUSE: Duration = Duration::from_secs(1);
