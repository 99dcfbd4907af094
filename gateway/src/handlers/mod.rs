//! What answers a call once the pipeline has admitted it: a service behind the gateway, or one of
//! the functions here.

mod audit;
mod conversations;
mod deliveries;
mod grants;
mod keys;
mod releases;
mod resources;
mod schedules;
mod secrets;
mod status;
mod users;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::{Message, Name};
use reins_mesh::{Channel, Service};
use reins_proto::v1::Caller;
use tonic::{Request, Status, Streaming};

use crate::audit::Record;
use crate::backend;
use crate::gateway::Gateway;
use crate::identity::Principal;
use crate::message::{malformed, readable_part, unreadable};
use crate::methods::Method;

/// A call that is authorised.
pub(crate) struct Call {
    pub gateway: Arc<Gateway>,
    pub method: &'static Method,
    /// The holder of the credential, who may act for `caller`.
    pub principal: Arc<Principal>,
    pub caller: Caller,
    /// The call's entry in the audit log.
    pub record: Record,
    pub timeout: Option<Duration>,
}

impl Call {
    pub async fn unary(&mut self, request: Bytes) -> Result<Bytes, Status> {
        match self.method.descriptor.name() {
            // These join what several services hold.
            "ListConversationMessages" => {
                encode(conversations::messages(self, decode(request)?).await)
            }
            "FinishConsent" => encode(grants::finish_consent(self, decode(request)?).await),
            "ExportUser" => encode(users::export(self, decode(request)?).await),
            "ListQualityAlerts" => encode(deliveries::alerts(self, decode(request)?).await),
            _ if self.method.backend != Service::Gateway => {
                let channel = self.gateway.backends.of(self.method.backend);
                backend::unary(channel, &self.method.path, self.request(request)).await
            }
            "ApplyResources" => encode(resources::apply(self, decode(request)?).await),
            "GetResource" => encode(resources::get(self, decode(request)?).await),
            "ListResources" => encode(resources::list(self, decode(request)?).await),
            "DeleteResource" => encode(resources::delete(self, decode(request)?).await),
            "CreateRelease" => encode(releases::create(self, decode(request)?).await),
            "ListSchedules" => encode(schedules::list(self, decode(request)?).await),
            "PauseSchedule" => encode(schedules::pause(self, decode(request)?).await),
            "ResumeSchedule" => encode(schedules::resume(self, decode(request)?).await),
            "RunSchedule" => encode(schedules::run(self, decode(request)?).await),
            "ListDeliveries" => encode(deliveries::list(self, decode(request)?).await),
            "ResendDelivery" => encode(deliveries::resend(self, decode(request)?).await),
            "SetSecret" => encode(secrets::set(self, decode(request)?).await),
            "ListSecrets" => encode(secrets::list(self, decode(request)?).await),
            "DeleteSecret" => encode(secrets::delete(self, decode(request)?).await),
            "CreateKey" => encode(keys::create(self, decode(request)?).await),
            "ListKeys" => encode(keys::list(self, decode(request)?).await),
            "RevokeKey" => encode(keys::revoke(self, decode(request)?).await),
            "ListAuditEntries" => encode(audit::list(self, decode(request)?).await),
            "GetAuditCheckpoint" => encode(audit::checkpoint(self).await),
            "ForgetUser" => encode(users::forget(self, decode(request)?).await),
            "GetErasure" => encode(users::get_erasure(self, decode(request)?).await),
            "GetStatus" => encode(status::get(self).await),
            name => Err(Status::unimplemented(format!("the gateway has no handler for {name}"))),
        }
    }

    pub async fn stream(&self, request: Bytes) -> Result<Streaming<Bytes>, Status> {
        let channel = self.gateway.backends.of(self.method.backend);
        backend::stream(channel, &self.method.path, self.request(request)).await
    }

    /// Passes the call on, and reads the response. A generated client would silently drop newer settings.
    async fn relay<R: Name + Default>(
        &self,
        to: &Channel,
        request: impl Message,
    ) -> Result<R, Status> {
        let request = self.request(request.encode_to_vec().into());
        let response = backend::unary(to, &self.method.path, request).await?;
        R::decode(readable_part(R::NAME, response)?).map_err(unreadable)
    }

    /// A request to a backend, for this call's caller and within its deadline.
    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = reins_mesh::request(&self.caller, message);
        if let Some(timeout) = self.timeout {
            request.set_timeout(timeout);
        }
        request
    }
}

fn decode<M: Message + Default>(request: Bytes) -> Result<M, Status> {
    M::decode(request).map_err(malformed)
}

fn encode(response: Result<impl Message, Status>) -> Result<Bytes, Status> {
    Ok(response?.encode_to_vec().into())
}
