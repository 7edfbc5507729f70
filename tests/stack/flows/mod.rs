//! A node's flows follow the rows: after any history they equal those of a full recompute.

mod churn;
mod known_faults;
