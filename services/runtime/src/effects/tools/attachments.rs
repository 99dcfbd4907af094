//! The attachments that a tool is given, and those that it returns.

use reins_mesh::retry::retry_while_unavailable;
use reins_proto::v1::{Attachment, Invocation};
use tonic::Status;

use super::Tools;
use crate::attachments::{Checked, MAX_ATTACHMENTS, with_content};

/// The most content of attachments that one call is given.
const MAX_GIVEN_BYTES: i64 = 32 << 20;

impl Tools {
    /// The user's attachments that a call's arguments name, as far as one call can be given them.
    pub(super) async fn named_attachments(
        &self,
        call: &Invocation,
    ) -> Result<Vec<Attachment>, Status> {
        if !call.arguments.contains(Attachment::ID_PREFIX) {
            return Ok(Vec::new());
        }
        let find = || self.attachments.named_in(&self.run.caller, &call.arguments);
        let (mut named, mut bytes) = (retry_while_unavailable(find).await?, 0);
        named.retain(|attachment| {
            bytes += attachment.size;
            bytes <= MAX_GIVEN_BYTES
        });
        Ok(named)
    }

    /// The same, with their content.
    pub(super) async fn given_attachments(
        &self,
        call: &Invocation,
    ) -> Result<Vec<Attachment>, Status> {
        let mut given = Vec::new();
        for named in self.named_attachments(call).await? {
            let read = || self.attachments.content(&self.run.caller, &named.id);
            let content = retry_while_unavailable(read).await?;
            given.extend(content.map(|content| with_content(named, content)));
        }
        Ok(given)
    }

    /// Stores a result's attachments, and says in its `output` why any is left out.
    pub(super) async fn keep(
        &self,
        attachments: Vec<Attachment>,
        output: &mut String,
    ) -> Vec<Attachment> {
        let mut checked = Checked::default();
        for (attachment, number) in attachments.into_iter().zip(1..=MAX_ATTACHMENTS + 1) {
            let added = match number <= MAX_ATTACHMENTS {
                true => checked.add(attachment).await,
                false => Err("is over the limit, and so are any after it".into()),
            };
            if let Err(problem) = added {
                *output +=
                    &format!("\n[Attachment {number} of this result is not shown: it {problem}.]");
            }
        }
        let store = || self.attachments.store(&checked, &self.run.caller, self.run.root_id());
        if !checked.references.is_empty()
            && let Err(error) = retry_while_unavailable(store).await
        {
            tracing::warn!(%error, "cannot store the attachments of a result");
            *output += "\n[The attachments of this result could not be stored.]";
            return Vec::new();
        }
        checked.references
    }
}
