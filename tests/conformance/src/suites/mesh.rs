//! What every member of the mesh owes the others.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use prost::encoding::bytes::encode;
use reins_mesh::pki::{Authority, LIFETIME};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::prelude::*;
use crate::wire::{Method, code_name};

pub const ACCESS: Group = Group::required(
    "mesh",
    checks![
        the_health_service_reports_serving,
        every_required_method_is_served,
        only_the_peers_of_the_access_table_may_call,
        a_client_needs_a_certificate_from_the_ca_of_the_mesh,
        a_large_request_with_an_unknown_field_is_read,
    ],
);
pub const CALLER: Group = Group::required("mesh", checks![a_call_without_a_caller_is_refused]);

/// Every method that the first release lacks is optional too.
const OPTIONAL: [&str; 2] = ["SearchEpisodes", "StoreExtraction"];
/// These concern no tenant.
const WITHOUT_CALLER: [&str; 3] = ["TakeFeed", "TakeAlerts", "GetSearchStatus"];

async fn the_health_service_reports_serving(cx: Session) -> Result<()> {
    let status = cx.rig.health(cx.server).await;
    let status = status.map_err(|it| anyhow::anyhow!("Health/Check: {}", it.message()))?;
    ensure!(status == ServingStatus::Serving, "Health/Check answered {}", status.as_str_name());
    Ok(())
}

async fn every_required_method_is_served(cx: Session) -> Result<()> {
    let mut faults = Vec::new();
    for method in Method::all(cx.server) {
        let is_optional = OPTIONAL.contains(&method.name())
            || reins_contract::FIRST_RELEASE.method(&method.path()).is_none()
            || cx.server == Service::ToolRegistry && method.name() == "EraseUser";
        if method.is_streaming() || is_optional {
            continue;
        }
        for &peer in &method.callers {
            if peer == Service::Runtime && method.name().contains("Conversation") {
                // Only the optional features have the runtime read a conversation.
                continue;
            }
            let cx = cx.with_role("admin").speaking_as(peer);
            if let code @ (Code::Unimplemented | Code::PermissionDenied) = probe(&cx, &method).await
            {
                faults.push(format!("{} from the {peer} got {}", method.name(), code_name(code)));
            }
        }
    }
    none_of(&faults)
}

async fn only_the_peers_of_the_access_table_may_call(cx: Session) -> Result<()> {
    let mut faults = Vec::new();
    for method in Method::all(cx.server) {
        for peer in Service::ALL.into_iter().filter(|peer| !method.callers.contains(peer)) {
            let code = probe(&cx.with_role("admin").speaking_as(peer), &method).await;
            if !matches!(code, Code::PermissionDenied | Code::Unimplemented) {
                faults.push(format!("{} from the {peer} got {}", method.name(), code_name(code)));
            }
        }
    }
    none_of(&faults).context("these should get PERMISSION_DENIED")
}

async fn a_call_without_a_caller_is_refused(mut cx: Session) -> Result<()> {
    cx.caller.tenant.clear();
    let mut faults = Vec::new();
    for method in Method::all(cx.server).iter().filter(|it| !WITHOUT_CALLER.contains(&it.name())) {
        let code = probe(&cx, method).await;
        if !matches!(code, Code::Unauthenticated | Code::Unimplemented) {
            faults.push(format!("{} got {}", method.name(), code_name(code)));
        }
    }
    none_of(&faults).context("these should get UNAUTHENTICATED")
}

async fn a_client_needs_a_certificate_from_the_ca_of_the_mesh(cx: Session) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let other = Authority::open_or_create(folder.path())?;
    other.issue(Service::Gateway, &[], LIFETIME)?;
    let ours = cx.rig.target.certs.join(Service::Gateway.name());

    let is_admitted = async |folder: Option<&Path>| {
        let ca = Certificate::from_pem(fs::read(ours.join("ca.crt"))?);
        let mut tls = ClientTlsConfig::new().domain_name(cx.server.identity()).ca_certificate(ca);
        if let Some(folder) = folder {
            let read = |name| fs::read(folder.join(name));
            tls = tls.identity(Identity::from_pem(read("tls.crt")?, read("tls.key")?));
        }
        let url = format!("https://{}", cx.rig.target.addresses[&cx.server]);
        let channel = Endpoint::from_shared(url)?.tls_config(tls)?.connect_lazy();
        anyhow::Ok(HealthClient::new(channel).check(HealthCheckRequest::default()).await.is_ok())
    };
    ensure!(
        is_admitted(Some(ours.as_path())).await?,
        "Health/Check fails with the gateway's certificate"
    );
    ensure!(!is_admitted(None).await?, "Health/Check succeeded without a certificate");
    let foreign = other.folder_of(Service::Gateway);
    ensure!(
        !is_admitted(Some(foreign.as_path())).await?,
        "a certificate from another CA was accepted"
    );
    Ok(())
}

/// Most gRPC servers stop at 4 MiB unless they are told otherwise.
async fn a_large_request_with_an_unknown_field_is_read(cx: Session) -> Result<()> {
    let name = match cx.server {
        Service::Memory => "AssembleContext",
        Service::ToolExecutor => "ExecuteTool",
        Service::Evaluator => "StageCases",
        _ => "ApplyResources",
    };
    let (cx, method) = (cx.with_role("admin"), Method::named(cx.server, name)?);
    let mut padded = Vec::new();
    encode(1999, &vec![0_u8; 5 << 20], &mut padded);
    let usual = probe(&cx, &method).await;
    if let Err(status) = cx.send(&method, padded.into()).await {
        ensure!(status.code() == usual, "{name} refused 5 MiB: {:.300}", status.message());
    }
    Ok(())
}

/// The status with which an empty request is answered.
async fn probe(cx: &Session, method: &Method) -> Code {
    cx.send(method, Bytes::new()).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

fn none_of(faults: &[String]) -> Result<()> {
    const SHOWN: usize = 5;
    match faults.len() {
        0 => Ok(()),
        1..=SHOWN => bail!(faults.join("; ")),
        all => bail!("{}; and {} more", faults[..SHOWN].join("; "), all - SHOWN),
    }
}
