//! Storing an attachment ahead of its message, and reading one back.

use reins_mesh::error::invalid;
use reins_proto::v1::{Attachment, Caller, GetAttachmentRequest};
use tonic::Status;

use super::Api;
use crate::attachments::{not_found, with_content};

impl Api {
    pub(super) async fn upload(
        &self,
        caller: &Caller,
        attachment: Option<Attachment>,
    ) -> Result<Option<Attachment>, Status> {
        let attachments = &self.runtime.attachments;
        let given = attachment
            .filter(|it| it.id.is_empty())
            .ok_or_else(|| invalid("attachment", "needs its `data` or `text`, and no `id`"))?;
        let mut checked = attachments.check(caller, "attachment", vec![given]).await?;
        attachments.upload(&checked, caller).await?;
        Ok(checked.references.pop())
    }

    pub(super) async fn download(
        &self,
        caller: &Caller,
        request: GetAttachmentRequest,
    ) -> Result<Attachment, Status> {
        let (attachments, id) = (&self.runtime.attachments, &request.id);
        let mut owner = caller.clone();
        if !request.run_id.is_empty() {
            let run = match self.find(caller, &request.run_id).await {
                Ok(record) => record.metadata,
                Err(_) => self.call_to_decide(caller, &request.run_id, "").await?.0,
            };
            if !attachments.is_in(&run.caller, id, run.root_id()).await? {
                return Err(not_found(id));
            }
            owner = run.caller.clone();
        }
        let found = attachments.find(&owner, id).await?.zip(attachments.content(&owner, id).await?);
        found
            .map(|(reference, content)| with_content(reference, content))
            .ok_or_else(|| not_found(id))
    }
}
