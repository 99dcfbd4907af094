//! `reins status`

use anyhow::{Result, ensure};
use reins_proto::v1::GetStatusRequest;
use reins_proto::v1::status_service_client::StatusServiceClient;

use crate::client::Context;
use crate::error::Exit;
use crate::launcher::Record;
use crate::output::{self, Style, Table};

pub async fn run(cx: &Context) -> Result<()> {
    let mut client = StatusServiceClient::new(cx.connect().await?);
    let mut status = client.get_status(GetStatusRequest {}).await?.into_inner();
    let records = if cx.server.is_none() { Record::read_all(&cx.home()?) } else { Vec::new() };
    for service in &mut status.services {
        if let Some(record) = records.iter().find(|record| record.name == service.name) {
            service.pid = record.pid as i32;
            service.address = record.address.to_string();
        }
    }

    if cx.json {
        output::json(&status)?;
    } else {
        let mut table = Table::new(["NAME", "STATE", "PID", "ADDRESS"]);
        for service in &status.services {
            let state = if service.ready { "ready" } else { "not ready" };
            let pid = if service.pid > 0 { service.pid.to_string() } else { "-".into() };
            table.row([&service.name, &state, &pid, &service.address]);
        }
        table.print("The gateway lists no services.");
        for service in status.services.iter().filter(|service| !service.detail.is_empty()) {
            outln!("{}: {}", service.name, service.detail);
        }
        if let Some(you) = &status.caller {
            let (version, roles) = (&status.version, you.roles.join(", "));
            let note =
                format!("Reins {version}. You are {} of {} ({roles}).", you.user, you.tenant);
            output::note(Style::Faint, &note);
        }
    }
    ensure!(status.ready, Exit::Failure);
    Ok(())
}
