//! Feedback on a run that has ended. It is kept with the run, and passed on to its episode.

use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::memory_service_client::MemoryServiceClient;
use reins_proto::v1::{Caller, Feedback, RateEpisodeRequest, Run, SubmitFeedbackRequest};
use tonic::{Code, Status};

use super::{Api, EFFECT_TIMEOUT, MAX_COMMENT, check_length};
use crate::metadata::RunMetadata;

impl Api {
    /// Stores the feedback, and returns the run with it.
    pub(super) async fn record_feedback(
        &self,
        caller: Caller,
        request: SubmitFeedbackRequest,
    ) -> Result<Run, Status> {
        let given = request.feedback.ok_or_else(|| invalid("feedback", "is required"))?;
        check_length("feedback.comment", &given.comment, MAX_COMMENT)?;
        if !(0.0..=1.0).contains(&given.score) {
            return Err(invalid("feedback.score", "must be from 0 to 1"));
        }
        let record = self.find(&caller, &request.run_id).await?;
        let (metadata, mut run) = (record.metadata.clone(), self.describe(record).await?);
        if !run.state().is_final() {
            let message = "the run has not ended; give feedback once it has";
            return Err(error::status(Code::FailedPrecondition, "RUN_NOT_ENDED", message));
        }
        let create_time = Some(time::timestamp(time::now()));
        run.feedback = Some(Feedback { user: caller.user, create_time, ..given });
        self.runtime.journal.rate(&metadata, &run).await?;

        // The feedback is safe by now, and an episode can do without it.
        let rated = tokio::time::timeout(EFFECT_TIMEOUT, self.rate_episode(&metadata, &run)).await;
        if !matches!(rated, Ok(Ok(()))) {
            run.warnings.push("memory is not available, so the episode lacks this feedback".into());
        }
        Ok(run)
    }

    async fn rate_episode(&self, metadata: &RunMetadata, run: &Run) -> Result<(), Status> {
        // A run that has only just ended has no episode yet.
        self.until_retired(&run.id).await?;
        let rating = RateEpisodeRequest { run_id: run.id.clone(), feedback: run.feedback.clone() };
        let rating = reins_mesh::request(&metadata.memory_caller(), rating);
        MemoryServiceClient::new(self.runtime.memory.clone()).rate_episode(rating).await.map(drop)
    }
}
