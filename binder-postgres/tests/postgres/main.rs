//! What the conformance suite leaves to the binder, on a real PostgreSQL.

mod cleaning;
mod connecting;
mod faults;
mod hostile;
mod leases;
mod migrations;
mod order;
mod settings;
mod sql_function;
mod support;
