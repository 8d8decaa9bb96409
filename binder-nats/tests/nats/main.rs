//! What the conformance suite leaves to a binder: its own keys, security, other clients, and faults of the server.

mod admin;
mod cluster;
mod faults;
mod members;
mod other_clients;
mod security;
mod settings;
mod streams;
mod support;
mod traffic;
