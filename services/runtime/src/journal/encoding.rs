//! How events and metadata are stored, so that no replica reads only a part of them.

use prost::{Message, Name};
use reins_contract::{CURRENT, Contract, FIRST_RELEASE, stored};
use reins_proto::v1::RunEvent;
use reins_store::{Error, Result, Value};

use crate::metadata::RunMetadata;

/// The events of one commit, each sealed.
#[derive(Message)]
struct Entry {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    events: Vec<prost::bytes::Bytes>,
}

pub(super) fn encode_events(events: &[RunEvent]) -> Value {
    Value::message(&Entry { events: events.iter().map(|it| stored::seal(it).into()).collect() })
}

pub(super) fn decode_events(entry: &[u8]) -> Result<Vec<RunEvent>> {
    let decode = |event: &[u8]| Ok(RunEvent::decode(stored::open::<RunEvent>(event)?)?);
    Entry::decode(entry)?.events.iter().map(|event| decode(event)).collect()
}

pub(super) fn encode_metadata(metadata: &RunMetadata) -> Value {
    let encoded = metadata.encode_to_vec();
    let is_plain = metadata.variables.is_empty()
        && metadata.fork.is_none()
        && metadata.deferral.is_none()
        && !metadata.without_memory
        && metadata.revision >= 0
        && metadata.release.is_none();
    Value::Blob(if is_plain && fits(metadata, &FIRST_RELEASE) {
        encoded
    } else {
        stored::mark(&encoded)
    })
}

pub(super) fn decode_metadata(bytes: &[u8]) -> Result<RunMetadata> {
    let Some(encoded) = stored::unmark(bytes) else { return Ok(RunMetadata::decode(bytes)?) };
    let metadata = RunMetadata::decode(encoded)?;
    // Decoding drops unknown fields, so the message is then shorter.
    if metadata.encoded_len() < encoded.len() || !fits(&metadata, &CURRENT) {
        return Err(Error::Newer("a setting of this run".into()));
    }
    Ok(metadata)
}

/// Every field is named here, so that whoever adds one must say whether 0.1.0 can do without it.
fn fits(metadata: &RunMetadata, contract: &Contract) -> bool {
    fn knows<M: Name>(contract: &Contract, part: Option<&M>) -> bool {
        part.is_none_or(|part| contract.check(M::NAME, &part.encode_to_vec()).is_ok())
    }
    #[rustfmt::skip]
    let RunMetadata {
        caller, agent, rehearsal, id: _, revision: _, note: _, traceparent: _, turn: _,
        previous_id: _, depth_left: _, untrusted: _, plans: _,
        is_briefed: _,
        // It cannot do without these, so a run that has any is always marked.
        variables: _, fork: _, deferral: _, without_memory: _, tools_revision: _, release: _,
    } = metadata;
    knows(contract, Some(caller))
        && knows(contract, agent.as_ref())
        && knows(contract, rehearsal.as_ref())
}
