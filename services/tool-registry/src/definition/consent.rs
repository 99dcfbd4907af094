//! Warns a tenant's admin of what an executor will refuse without an operator's consent.

use reins_address::{AddressRules, Consent};
use reins_catalog::Report;
use reins_proto::v1::Resource;
use reins_proto::v1::resource::Spec;

use crate::template::UrlTemplate;

pub fn advise(resource: &Resource, addresses: &AddressRules, report: &mut Report) {
    let (url, sandbox) = match &resource.spec {
        Some(Spec::Tool(tool)) => (tool.http.as_ref().map_or("", |http| &http.url), &tool.sandbox),
        Some(Spec::McpServer(server)) => (server.url.as_str(), &server.sandbox),
        _ => return,
    };
    if let Ok(url) = UrlTemplate::parse(url)
        && let Err(why) =
            addresses.check_url(&url.origin, Consent::of(resource.applied_by_operator))
    {
        report.warn(format!("its calls will be refused: {why}"));
    }
    let Some(sandbox) = sandbox else { return };
    if resource.applied_by_operator {
        return;
    }
    if !sandbox.read.is_empty() || !sandbox.write.is_empty() {
        report.warn(
            "no operator has applied it, so its paths must lie under the executors' \
             REINS_SANDBOX_GRANTABLE",
        );
    }
    if sandbox.network {
        report.warn(
            "no operator has applied it, so `sandbox.network` needs the executors' \
             REINS_SANDBOX_NETWORK",
        );
    }
}
