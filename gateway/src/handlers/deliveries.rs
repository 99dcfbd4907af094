//! `DeliveryService`, and what the deliveries add to a list of alerts.

use reins_mesh::{error, page};
use reins_proto::v1::{
    ListDeliveriesRequest, ListDeliveriesResponse, ListQualityAlertsRequest,
    ListQualityAlertsResponse, ResendDeliveryRequest, ResendDeliveryResponse,
};
use tonic::{Code, Status};

use crate::handlers::Call;
use crate::webhooks::table;

pub(super) async fn list(
    call: &Call,
    request: ListDeliveriesRequest,
) -> Result<ListDeliveriesResponse, Status> {
    let size = page::size(request.page_size)?;
    let before = page::after::<String>(&request.page_token)?.unwrap_or_else(|| "~".into());
    let mut deliveries =
        table::list(&call.gateway.db, &call.caller.tenant, &request, &before, size + 1).await?;
    let next_page_token = page::finish(&mut deliveries, size, |last| last.id.clone());
    Ok(ListDeliveriesResponse { deliveries, next_page_token })
}

pub(super) async fn resend(
    call: &Call,
    request: ResendDeliveryRequest,
) -> Result<ResendDeliveryResponse, Status> {
    let delivery = table::resend(&call.gateway.db, &call.caller.tenant, &request.id).await?;
    let delivery = delivery.ok_or_else(|| {
        error::status(
            Code::NotFound,
            "DELIVERY_NOT_FOUND",
            "no delivery has that id; see `reins deliveries list`",
        )
    })?;
    call.gateway.webhooks.wake.notify_one();
    Ok(ResendDeliveryResponse { delivery: Some(delivery) })
}

pub(super) async fn alerts(
    call: &Call,
    request: ListQualityAlertsRequest,
) -> Result<ListQualityAlertsResponse, Status> {
    let gateway = &call.gateway;
    let mut listed: ListQualityAlertsResponse =
        call.relay(&gateway.backends.evaluator, request).await?;
    for alert in &mut listed.alerts {
        if let Some(error) =
            table::monitor_error(&gateway.db, &call.caller.tenant, &alert.id).await?
        {
            alert.webhook_error = error;
        }
    }
    Ok(listed)
}
