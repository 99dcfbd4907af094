//! The catalogue on real databases. Two catalogues on one database stand for two replicas.
#![cfg(test)]

mod resources;
mod revisions;
mod secrets;
mod support;
