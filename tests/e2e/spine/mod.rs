//! The launcher, the command line, and a run from end to end.

mod demo;
mod identity;
mod keys;
mod launcher;
mod resources;
mod runs;
mod secrets;
mod terminal;
mod usage;
mod waiting;
