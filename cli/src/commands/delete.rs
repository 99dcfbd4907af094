//! `reins delete`

use anyhow::Result;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::{DeleteResourceRequest, ResourceKind};

use crate::client::Context;
use crate::document::resource::parse_kind;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A kind such as agent, tool or model
    #[arg(value_parser = parse_kind)]
    kind: ResourceKind,
    name: String,
}

pub async fn run(Args { kind, name }: Args, cx: &Context) -> Result<()> {
    let request = DeleteResourceRequest { kind: kind.into(), name: name.clone() };
    let response = ResourceServiceClient::new(cx.connect().await?).delete_resource(request).await?;
    if cx.json {
        return output::json(response.get_ref());
    }
    outln!("{kind} {name} deleted");
    Ok(())
}
