//! `reins deliveries`

use anyhow::Result;
use reins_proto::v1::delivery_service_client::DeliveryServiceClient;
use reins_proto::v1::{
    DeliveryState, ListDeliveriesRequest, ListDeliveriesResponse, ResendDeliveryRequest,
};

use super::flags::parse_word;
use crate::client::{Context, pages};
use crate::output::{self, Table, enum_word};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the deliveries of the last 7 days, newest first
    List(Filter),
    /// Send a delivery again, under the same id
    Resend { id: String },
}

#[derive(clap::Args)]
struct Filter {
    /// Only those to this Webhook
    #[arg(long, value_name = "NAME")]
    webhook: Option<String>,
    /// pending, delivered or failed
    #[arg(long, value_parser = parse_word::<DeliveryState>)]
    state: Option<DeliveryState>,
    /// Only those about this top-level run
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// The most to list
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    match args.action {
        Action::List(filter) => list(filter, cx).await,
        Action::Resend { id } => {
            let mut client = DeliveryServiceClient::new(cx.connect().await?);
            let response = client.resend_delivery(ResendDeliveryRequest { id: id.clone() }).await?;
            if cx.json {
                return output::json(response.get_ref());
            }
            outln!("{id} is being sent again");
            Ok(())
        }
    }
}

async fn list(filter: Filter, cx: &Context) -> Result<()> {
    let request = ListDeliveriesRequest {
        page_size: filter.limit.min(1000) as i32,
        page_token: String::new(),
        webhook: filter.webhook.unwrap_or_default(),
        state: filter.state.unwrap_or_default().into(),
        run_id: filter.run.unwrap_or_default(),
    };
    let mut client = DeliveryServiceClient::new(cx.connect().await?);
    let deliveries = pages(filter.limit as usize, async |page_token| {
        let page = client
            .list_deliveries(ListDeliveriesRequest { page_token, ..request.clone() })
            .await?
            .into_inner();
        Ok((page.deliveries, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ListDeliveriesResponse { deliveries, ..Default::default() });
    }
    let mut table =
        Table::new(["ID", "TO", "EVENT", "ABOUT", "TIME", "STATE", "ATTEMPTS", "ERROR"]);
    for it in &deliveries {
        let event = it.event.clone().unwrap_or_default();
        let about = if event.run_id.is_empty() { &event.agent } else { &event.run_id };
        table.row([
            &it.id,
            &it.receiver,
            &event.r#type,
            about,
            &output::time(event.time),
            &enum_word(it.state()),
            &it.attempts,
            &it.error,
        ]);
    }
    table.print("No deliveries.");
    Ok(())
}
