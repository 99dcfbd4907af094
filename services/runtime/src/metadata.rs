//! What is fixed about a run from the moment that it is accepted.

use reins_proto::v1::{Agent, CallFinished, Caller, Origin, RecordedTurn, Rehearsal, RunRelease};

/// Stored beside the run's journal, so its field numbers are a storage format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RunMetadata {
    /// A child's id is its parent's, a dot and a number. A whole tree is thus one range of keys.
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub caller: Caller,
    /// The state of the catalogue from which the run takes its agents and models.
    #[prost(int64, tag = "3")]
    pub revision: i64,
    /// The agent, if it is not the one that `revision` has under the run's agent name.
    #[prost(message, optional, tag = "4")]
    pub agent: Option<Agent>,
    #[prost(message, optional, tag = "5")]
    pub rehearsal: Option<Rehearsal>,
    /// The date and time zone, as the model is told them.
    #[prost(string, tag = "6")]
    pub note: String,
    #[prost(string, tag = "7")]
    pub traceparent: String,
    /// The run's place in its conversation, from 1. A deferred call has none until it ends, and has
    /// a negative number here.
    #[prost(int64, tag = "8")]
    pub turn: i64,
    /// The run of the turn before.
    #[prost(string, tag = "9")]
    pub previous_id: String,
    /// The levels of children that the run's ancestors still allow.
    #[prost(int32, optional, tag = "10")]
    pub depth_left: Option<i32>,
    /// Whether the parent had read untrusted content.
    #[prost(bool, tag = "11")]
    pub untrusted: bool,
    /// Whether the run's answer is its parent's plan.
    #[prost(bool, tag = "12")]
    pub plans: bool,
    /// The values of the variables, as a JSON object. Empty if there are none.
    #[prost(string, tag = "13")]
    pub variables: String,
    /// Children inherit it.
    #[prost(message, optional, tag = "14")]
    pub fork: Option<Fork>,
    #[prost(message, optional, tag = "15")]
    pub deferral: Option<Deferral>,
    /// Whether the runtime composed the input, and has escaped what others wrote of it.
    #[prost(bool, tag = "16")]
    pub is_briefed: bool,
    /// As the spec of the top-level run says.
    #[prost(bool, tag = "17")]
    pub without_memory: bool,
    /// The pinned revision of the run's tools. Zero means those that are current when it needs them.
    #[prost(int64, tag = "18")]
    pub tools_revision: i64,
    /// Only a top-level run has it.
    #[prost(message, optional, tag = "19")]
    pub release: Option<RunRelease>,
}

/// What a turn knows of the other branches of its conversation, whose writes a fork does not undo.
/// Every turn has this from the conversation's first fork on.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Fork {
    /// The original, if this turn begins its branch.
    #[prost(string, tag = "1")]
    pub run_id: String,
    /// The writes that the branch's history does not show.
    #[prost(message, repeated, tag = "2")]
    pub writes: Vec<PastWrite>,
    /// Whether a person has chosen to have them sent anew.
    #[prost(bool, tag = "3")]
    pub repeats_writes: bool,
    /// Whether someone other than the run's user asked for the fork.
    #[prost(bool, tag = "4")]
    pub is_aside: bool,
    #[prost(string, tag = "5")]
    pub branch: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PastWrite {
    #[prost(string, tag = "1")]
    pub tool: String,
    /// As [`reins_schema::canonical`] writes them.
    #[prost(string, tag = "2")]
    pub arguments: String,
    #[prost(message, required, tag = "3")]
    pub result: CallFinished,
    /// Set if Reins set part of the call, so that the model's arguments do not identify it.
    #[prost(bytes = "vec", tag = "4")]
    pub call_digest: Vec<u8>,
    /// With that, a digest of its run's variables.
    #[prost(bytes = "vec", tag = "5")]
    pub variables_digest: Vec<u8>,
    /// Whether a note in the branch's history tells the model of it.
    #[prost(bool, tag = "6")]
    pub is_told: bool,
}

impl PastWrite {
    /// Whether a call is this write again. `call_digest` is absent until the call is authorised.
    pub fn is_repeated_by(&self, tool: &str, arguments: &str, call_digest: Option<&[u8]>) -> bool {
        self.tool == tool
            && match (self.call_digest.as_slice(), call_digest) {
                ([_, ..], None) => false,
                (own @ [_, ..], Some(other @ [_, ..])) => own == other,
                _ => self.arguments == reins_schema::canonical(arguments),
            }
    }
}

/// Where a call that waits as a run of its own was made.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Deferral {
    /// The top-level run.
    #[prost(string, tag = "1")]
    pub run_id: String,
    #[prost(string, tag = "2")]
    pub conversation_id: String,
    #[prost(string, tag = "3")]
    pub agent: String,
}

impl RunMetadata {
    pub fn root_id(&self) -> &str {
        self.id.split_once('.').map_or(&self.id, |(root, _)| root)
    }

    pub fn parent_id(&self) -> Option<&str> {
        parent_of(&self.id)
    }

    pub fn origin(&self) -> Origin {
        self.rehearsal.as_ref().map_or(Origin::User, Rehearsal::origin)
    }

    /// What Reins had added to the real turn that the run repeats, if it repeats one.
    pub fn recorded(&self) -> Option<&RecordedTurn> {
        self.rehearsal.as_ref()?.recorded.as_ref()
    }

    /// What the model reads with the run's first message, before memory adds to it.
    pub fn first_note(&self) -> &str {
        match self.recorded() {
            // A brief holds the note already.
            _ if self.is_briefed => "",
            Some(recorded) => &recorded.note,
            None => &self.note,
        }
    }

    pub fn trace_id(&self) -> &str {
        self.traceparent.split('-').nth(1).unwrap_or_default()
    }

    /// The branch of its conversation that the run is on.
    pub fn branch(&self) -> &str {
        self.fork.as_ref().map_or("main", |fork| &fork.branch)
    }

    /// The result of the same write on another branch, which stands for the call's own.
    pub fn recorded_result(
        &self,
        tool: &str,
        arguments: &str,
        call_digest: Option<&[u8]>,
    ) -> Option<&CallFinished> {
        let writes = &self.fork.as_ref().filter(|fork| !fork.repeats_writes)?.writes;
        writes
            .iter()
            .find(|it| it.is_repeated_by(tool, arguments, call_digest))
            .map(|it| &it.result)
    }

    /// The same for every attempt at a call, on any replica.
    pub fn idempotency_key(&self, call_number: usize) -> String {
        format!("{}-{call_number}", self.id)
    }

    /// Whose memory the run uses: a rehearsal never touches a real user's.
    pub fn memory_caller(&self) -> Caller {
        match &self.rehearsal {
            Some(rehearsal) => scratch_caller(&self.caller, &rehearsal.scratch_id),
            None => self.caller.clone(),
        }
    }

    /// Whether the run may write to that memory.
    pub fn remembers(&self) -> bool {
        self.rehearsal.as_ref().is_none_or(|rehearsal| !rehearsal.scratch_id.is_empty())
    }
}

pub fn scratch_caller(caller: &Caller, scratch_id: &str) -> Caller {
    Caller { user: format!("scratch:{scratch_id}"), ..caller.clone() }
}

pub fn parent_of(id: &str) -> Option<&str> {
    id.rsplit_once('.').map(|(parent, _)| parent)
}

/// A run's id, then its parent's, and so on up.
pub fn lineage(id: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(id), |id| parent_of(id))
}

/// The first key after `id` and all of its descendants, since `/` follows `.`.
pub fn end_of_tree(id: &str) -> String {
    format!("{id}/")
}

/// A key that sorts before the id of every run accepted at or after `time`.
pub fn first_id_at(time: i64) -> String {
    format!("{:012x}", time.clamp(0, 0xffff_ffff_ffff))
}

/// A UUID of version 7, which starts with the time in milliseconds.
pub fn new_id() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}
