//! End-to-end tests: the real processes, driven through the gateway. Only the model and the tools
//! are faked, at the HTTP boundary.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

pub mod support;

mod conformance;
mod console;
mod deployment;
mod evaluation;
mod faults;
mod manual;
mod memory;
mod models;
mod observability;
mod product;
mod protocols;
mod releases;
mod runtime;
mod security;
mod sharing;
mod spine;
mod tools;
mod unattended;
mod versions;
