//! `reins get`

use anyhow::Result;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::{
    GetResourceRequest, ListResourcesRequest, ListResourcesResponse, Resource, ResourceKind,
};

use crate::client::{Connection, Context, pages};
use crate::document::resource::{all_kinds, parse_kind, to_yaml};
use crate::error::BadInput;
use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    /// A kind such as agent, tool or model, or `all`
    kind: String,
    /// Print this resource as YAML that `apply` takes back
    name: Option<String>,
    /// An earlier version
    #[arg(long, requires = "name", value_parser = clap::value_parser!(i64).range(1..))]
    version: Option<i64>,
    /// Print the whole list as YAML
    #[arg(long)]
    yaml: bool,
    /// List the drafts that are newer than what is applied
    #[arg(long, conflicts_with = "name")]
    draft: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let kind = || parse_kind(&args.kind).map_err(BadInput);
    if let Some(name) = &args.name {
        let kind = kind()?;
        let connection = cx.connect().await?;
        let resource = get(connection.clone(), kind, name, args.version.unwrap_or(0)).await?;
        if kind == ResourceKind::Agent && args.version.is_none() {
            super::release::note_live_version(connection, &resource).await;
        }
        if cx.json {
            return output::json(&resource);
        }
        print_yaml(&resource);
        return Ok(());
    }

    let kinds = if args.kind == "all" { all_kinds().collect() } else { vec![kind()?] };
    if kinds == [ResourceKind::Schedule] && !args.yaml && !args.draft {
        return super::schedules::list(cx).await;
    }
    let (mut client, mut resources) = (client(cx.connect().await?), Vec::new());
    for kind in kinds {
        let of_kind = pages(usize::MAX, async |page_token| {
            let request = ListResourcesRequest {
                kind: kind.into(),
                page_size: 1000,
                page_token,
                drafts: args.draft,
            };
            let page = client.list_resources(request).await?.into_inner();
            Ok((page.resources, page.next_page_token))
        });
        resources.extend(of_kind.await?);
    }
    if cx.json {
        return output::json(&ListResourcesResponse { resources, ..Default::default() });
    }
    if args.yaml {
        resources.iter().for_each(print_yaml);
        return Ok(());
    }
    let mut table = Table::new(["KIND", "NAME", "VERSION", "APPLIED"]);
    for resource in &resources {
        let applied = output::time(resource.create_time);
        table.row([&resource.kind(), &resource.name, &resource.version, &applied]);
    }
    table.print("None yet. Add some with `reins apply -f FILE`.");
    Ok(())
}

/// One version of a resource; zero is the current one.
pub async fn get(
    connection: Connection,
    kind: ResourceKind,
    name: &str,
    version: i64,
) -> Result<Resource> {
    let request = GetResourceRequest { kind: kind.into(), name: name.into(), version };
    Ok(client(connection).get_resource(request).await?.into_inner().resource.unwrap_or_default())
}

fn client(connection: Connection) -> ResourceServiceClient<Connection> {
    ResourceServiceClient::new(connection).max_decoding_message_size(reins_mesh::MAX_MESSAGE)
}

fn print_yaml(resource: &Resource) {
    let applied = output::time(resource.create_time);
    let draft = if resource.draft { " as a draft" } else { "" };
    let heading = format!("---\n# version {}, applied {applied}{draft}\n", resource.version);
    output::raw(to_yaml(resource).replacen("---\n", &heading, 1).as_bytes());
}
