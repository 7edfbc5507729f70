//! Talks to the API server: lists, watches, the Lease, Events and statuses.

mod api_server;
mod conditions;
mod discovery;
mod events;
mod lease;
mod list;
mod lookup;
mod name_resolvers;
mod policies;
mod published;
mod request;
mod rights;
mod services;
mod source;
mod status;
mod tickets;
pub mod uninstall;
mod versions;
mod watch;

pub use api_server::ApiServer;
pub use conditions::{Reporter, StatusUpdate};
pub use events::{Notice, publish_events};
pub use lease::{Candidate, Election, LeaseOptions, Role, delete_lease};
pub use lookup::{list_details, list_finished_pods, list_idle_workloads, look_up};
use model::NAME;
pub use policies::{LastChange, check_quota, last_change, list_policies, take_step};
pub use published::{FlagGroup, Published};
use request::REQUEST_TIMEOUT;
pub use request::{RequestError, is_forbidden, request, retry_while_busy};
pub use rights::{Asked, installed_account, missing_rights, service_account_exists};
pub use services::{find_dns_service, list_services, list_services_with_slices, list_slices, list_slices_of};
pub use source::Source;
pub use status::{publish_statuses, withdraw_statuses};
pub use tickets::{Scope, Tickets};
pub use versions::{ListMark, Versions};
pub use watch::WatchEvent;
