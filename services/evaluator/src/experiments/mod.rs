//! Running a dataset against one version of an agent.
//!
//! [`create`] checks and pins what was asked. The [`runner`] leases an experiment and makes each
//! [`trial`] that the [`store`] lacks. [`results`] turns the trials into metrics and gates, and
//! [`gate`] finds the experiment that lets a release through.

pub mod create;
pub mod gate;
pub mod results;
pub mod runner;
pub mod store;
mod trial;
mod variables;
