//! Running a dataset against one version of an agent.
//!
//! [`create`] checks and pins what was asked. The [`runner`] leases an experiment and makes each
//! [`trial`] that the [`store`] lacks. [`results`] turns the trials into metrics and gates.

pub mod create;
pub mod results;
pub mod runner;
pub mod store;
mod trial;
