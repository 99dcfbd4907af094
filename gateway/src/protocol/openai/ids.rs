//! The ids that clients are given. Each names a place in a run's journal, so any replica can read it.

use std::fmt;

/// A run's journal from just after an event up to its next pause that the client must hear of, or
/// else its end.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ResponseId {
    pub run_id: String,
    /// The pause that the response's request goes on from. A run's first response has zero.
    pub after: i64,
    /// How many calls of that pause the request has completed.
    pub answered: usize,
    /// Whether its stream comes from the journal alone, and so can be resumed.
    pub is_background: bool,
}

impl ResponseId {
    pub fn parse(id: &str) -> Option<Self> {
        let (run_id, numbers) = split(id.strip_prefix("resp_")?)?;
        let [after, answered, is_background @ (0 | 1)] = numbers[..] else { return None };
        Some(Self {
            run_id,
            after: after.into(),
            answered: answered as usize,
            is_background: is_background == 1,
        })
    }
}

impl fmt::Display for ResponseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "resp_{}_{}_{}_{}",
            self.run_id,
            self.after,
            self.answered,
            u8::from(self.is_background)
        )
    }
}

/// One of the calls that a pause lists.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PendingId {
    pub run_id: String,
    pub pause: i64,
    pub index: usize,
}

impl PendingId {
    /// The prefixes of a function's call, and of a request for approval.
    pub const CALL: &str = "call";
    pub const APPROVAL: &str = "mcpr";

    pub fn parse(prefix: &str, id: &str) -> Option<Self> {
        let (run_id, numbers) = split(id.strip_prefix(prefix)?.strip_prefix('_')?)?;
        let [pause, index] = numbers[..] else { return None };
        Some(Self { run_id, pause: pause.into(), index: index as usize })
    }

    pub fn with(&self, prefix: &str) -> String {
        format!("{prefix}_{}_{}_{}", self.run_id, self.pause, self.index)
    }
}

/// The run that an item is of.
pub(super) fn run_of(item_id: &str) -> Option<String> {
    Some(split(item_id.split_once('_')?.1)?.0)
}

fn split(rest: &str) -> Option<(String, Vec<u32>)> {
    let mut parts = rest.split('_');
    let run_id =
        parts.next().filter(|id| id.len() == 32 && id.bytes().all(|it| it.is_ascii_hexdigit()))?;
    Some((run_id.to_owned(), parts.map(|part| part.parse().ok()).collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: &str = "0199aa0000007000800000000000abcd";

    #[test]
    fn an_id_reads_back_and_another_servers_does_not() {
        let response =
            ResponseId { run_id: RUN.into(), after: 7, answered: 2, is_background: true };
        assert_eq!(ResponseId::parse(&response.to_string()), Some(response));
        let pending = PendingId { run_id: RUN.into(), pause: 7, index: 1 };
        assert_eq!(run_of(&pending.with("fc")).unwrap(), RUN);
        assert_eq!(PendingId::parse("mcpr", &pending.with("call")), None);
        assert_eq!(PendingId::parse("call", &pending.with("call")), Some(pending));
        for foreign in [format!("call_{RUN}"), "call_abc_1_2".into(), format!("call_{RUN}_-1_0")] {
            assert_eq!(PendingId::parse("call", &foreign), None);
        }
    }
}
