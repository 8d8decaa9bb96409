//! The multibinder command.
fn main() {}
