//! What is particular to SQS, on the emulator and behind a gateway that is as strict as AWS.

mod calls;
mod dead_letters;
mod existing;
mod faults;
#[path = "../gateway/mod.rs"]
mod gateway;
mod plans;
mod refusals;
mod scene;
mod time;
mod wire;
