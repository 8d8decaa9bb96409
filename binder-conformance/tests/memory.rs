//! The suite on the memory binder, called as any binder's author calls it.

use binder_conformance::Suite;
use binder_core::Memory;

fn main() -> std::process::ExitCode {
    Suite::new(Memory::new(), "memory: { max-message-size: 1000000 }").size_limit(1_000_000).run()
}
