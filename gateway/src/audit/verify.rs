//! Checks a log with nothing but its entries and checkpoints, so that a client need not trust
//! the gateway's database.

use std::mem;

use reins_proto::v1::{AuditCheckpoint, AuditEntry, AuditStart};

use super::chain;

/// The first thing that is wrong with a log.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Break {
    #[error("entry {0} was altered")]
    Altered(i64),
    #[error("entry {0} was removed")]
    Removed(i64),
    #[error("entry {0} was moved: it is out of order")]
    Reordered(i64),
    #[error("entry {0} appears twice")]
    Repeated(i64),
    #[error("entry {first} or a later one up to {last} was altered: the gateway did not sign them")]
    Unsigned { first: i64, last: i64 },
    #[error("the log was cut: entry {first} and those up to the checkpoint at {last} were removed")]
    Cut { first: i64, last: i64 },
    #[error("entry {0} is not the one in the checkpoint: the log was rewritten at or before it")]
    Rewritten(i64),
    #[error("a checkpoint is of another log: its tenant or its signing key differs")]
    Foreign,
    #[error(
        "the log does not begin where the gateway said that it does: its oldest entries were removed"
    )]
    ForgedStart,
    #[error(
        "the checkpoint is from before the log's start and has another key, so it cannot vouch for this log; use a later one"
    )]
    Outdated,
}

/// Takes a log's entries in order.
pub struct Verifier {
    checkpoints: Vec<AuditCheckpoint>,
    /// The keys so far. The last one is in force.
    keys: Vec<Vec<u8>>,
    /// How many entries have been pruned.
    pruned: i64,
    /// The last sound entry, and its hash.
    sequence: i64,
    hash: Vec<u8>,
    /// The last entry that a signature vouches for.
    signed: i64,
    broken: Option<Break>,
}

impl Verifier {
    /// The log must be signed with the key of `end` and reach it, and likewise for a checkpoint
    /// that was `kept` elsewhere.
    pub fn new(end: AuditCheckpoint, kept: Option<AuditCheckpoint>) -> Self {
        let is_start_forged = (end.start.as_ref())
            .is_some_and(|start| !chain::is_start_signed(&end.public_key, &end.tenant, start));
        let first_key = || AuditStart { public_key: end.public_key.clone(), ..Default::default() };
        let AuditStart { sequence, hash, public_key, .. } =
            end.start.clone().unwrap_or_else(first_key);
        let broken = match &kept {
            Some(kept) if kept.tenant != end.tenant => Some(Break::Foreign),
            Some(kept) if end.start.is_none() && kept.public_key != end.public_key => {
                Some(Break::Foreign)
            }
            _ if is_start_forged => Some(Break::ForgedStart),
            Some(kept) if kept.sequence == sequence && kept.hash != hash => {
                Some(Break::Rewritten(sequence))
            }
            _ => None,
        };
        let checkpoints = [end].into_iter().chain(kept).collect();
        Self {
            checkpoints,
            keys: vec![public_key],
            pruned: sequence,
            sequence,
            hash,
            signed: sequence,
            broken,
        }
    }

    /// The place after the last entry, if all is sound so far and that entry is signed.
    pub(super) fn signed_position(&self) -> Option<AuditStart> {
        let (hash, public_key) = (self.hash.clone(), self.keys.last()?.clone());
        (self.broken.is_none() && self.signed == self.sequence).then(|| AuditStart {
            sequence: self.sequence,
            hash,
            public_key,
            signature: Vec::new(),
        })
    }

    /// Checks the next entry.
    pub fn push(&mut self, entry: AuditEntry) {
        match self.broken {
            None => self.broken = self.link(entry).err(),
            Some(Break::Removed(missing)) if missing == entry.sequence => {
                self.broken = Some(Break::Reordered(missing));
            }
            Some(_) => {}
        }
    }

    /// In place of the next entry there is something that is not one.
    pub fn push_unreadable(&mut self) {
        self.broken.get_or_insert(Break::Altered(self.sequence + 1));
    }

    fn link(&mut self, mut entry: AuditEntry) -> Result<(), Break> {
        let expected = self.sequence + 1;
        let found = mem::replace(&mut entry.sequence, expected);
        let (hash, signature) = (mem::take(&mut entry.hash), mem::take(&mut entry.signature));
        let follows = chain::hash(&self.hash, &entry) == hash;
        match (follows, found) {
            (true, _) if found == expected => {}
            (false, _) if found > expected => return Err(Break::Removed(expected)),
            (false, 1..) if found < expected => return Err(Break::Repeated(found)),
            // The gateway starts afresh after entries that it did not sign.
            _ if self.signed < self.sequence && chain::hash(&[], &entry) == hash => {
                return Err(self.unsigned());
            }
            _ => return Err(Break::Altered(expected)),
        }
        if entry.tenant != self.checkpoints[0].tenant {
            return Err(Break::Foreign);
        }
        self.sequence = expected;
        if !signature.is_empty() {
            if !self.keys.last().is_some_and(|key| chain::is_signed(key, &hash, &signature)) {
                return Err(self.unsigned());
            }
            if entry.action == chain::ROTATE {
                self.keys.push(hex::decode(&entry.resource).map_err(|_| Break::Altered(expected))?);
            }
            self.signed = expected;
        }
        if self.checkpoints.iter().any(|known| known.sequence == expected && known.hash != hash) {
            return Err(Break::Rewritten(expected));
        }
        self.hash = hash;
        Ok(())
    }

    fn unsigned(&self) -> Break {
        match (self.signed + 1, self.sequence) {
            (first, last) if first == last => Break::Altered(first),
            (first, last) => Break::Unsigned { first, last },
        }
    }

    /// The number of entries, if the log is sound.
    pub fn finish(self) -> Result<i64, Break> {
        let last = self.checkpoints.iter().map(|known| known.sequence).max().unwrap_or(0);
        match self.broken {
            Some(broken) => Err(broken),
            None if self.sequence < last => Err(Break::Cut { first: self.sequence + 1, last }),
            None if self.signed < self.sequence => Err(self.unsigned()),
            None if self.keys.last() != Some(&self.checkpoints[0].public_key) => {
                Err(Break::Foreign)
            }
            None if self
                .checkpoints
                .iter()
                .any(|it| it.sequence < self.pruned && !self.keys.contains(&it.public_key)) =>
            {
                Err(Break::Outdated)
            }
            None if self.checkpoints.iter().any(|it| !self.keys.contains(&it.public_key)) => {
                Err(Break::Foreign)
            }
            None => Ok(self.sequence - self.pruned),
        }
    }
}
