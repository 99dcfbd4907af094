//! The contracts, as groups of checks.

mod definitions;
mod evaluator;
mod executor;
mod memory;
mod mesh;
mod registry;
mod resources;
mod runtime;
mod secrets;

use reins_mesh::Service;

use self::mesh::{ACCESS, CALLER};
use self::resources::CHECKS as RESOURCES;
use self::secrets::CHECKS as SECRETS;
use crate::check::Group;

/// What every file of checks uses.
mod prelude {
    pub use anyhow::{Context, Result, bail, ensure};
    pub use reins_mesh::Service;
    pub use serde_json::{Value, json};
    pub use tonic::Code;

    pub(crate) use super::definitions::*;
    pub use crate::answer::Answer;
    pub(crate) use crate::check::{Group, checks};
    pub use crate::session::{Session, eventually, in_seconds, unique};
    pub use crate::witness::Tool;
}

pub fn of(service: Service) -> Vec<Group> {
    let (shared, own) = match service {
        Service::Gateway => return Vec::new(),
        Service::Runtime => (vec![ACCESS, CALLER, RESOURCES, SECRETS], runtime::GROUPS),
        Service::ToolRegistry => (vec![ACCESS, CALLER, RESOURCES, SECRETS], registry::GROUPS),
        Service::ToolExecutor => (vec![ACCESS], executor::GROUPS),
        Service::Memory => (vec![ACCESS, CALLER], memory::GROUPS),
        Service::Evaluator => (vec![ACCESS, CALLER, RESOURCES], evaluator::GROUPS),
    };
    shared.into_iter().chain(own.iter().copied()).collect()
}
