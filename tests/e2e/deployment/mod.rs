//! What a deployment relies on: any order of starting, secrets kept apart, and settings that exist.

mod secrets;
mod settings;
mod start;
