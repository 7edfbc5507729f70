//! The flags that decide which rows there are.

use std::sync::Arc;

use super::budget::Budget;
use crate::cni::Cni;
use crate::objects::Kind;

#[derive(Clone, Debug)]
pub struct Settings {
    pub cni: Arc<dyn Cni>,
    /// The kinds to watch: those that policies select from, and the policies to enforce.
    pub kinds: Vec<Kind>,
    pub strict_admission: bool,
    /// Logged packets a second, for each ACL.
    pub log_rate: u32,
    pub budget: Budget,
}
