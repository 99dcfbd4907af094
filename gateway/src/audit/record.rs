//! The entry of one call, filled in as the call goes.

use std::mem;

use prost_reflect::DynamicMessage;
use reins_proto::v1::{AuditEntry, Caller, FilterHit};
use reins_proto::{DEFAULT_TENANT, time, word};
use reins_telemetry::metrics::Counter;
use tonic::{Code, Status};

use super::Log;
use crate::message::text_at;

static REFUSALS: Counter<1> = Counter::new(
    "reins_gateway_refusals_total",
    "Calls that the gateway refused before any service saw them.",
    ["reason"],
);

/// The fields of a request that name what it is about, the most telling first.
const RESOURCE_FIELDS: &[&[&str]] = &[
    &["spec", "agent"],
    &["spec", "tool"],
    &["name"],
    &["id"],
    &["conversation_id"],
    &["experiment_id"],
    &["dataset"],
    &["collection"],
    &["user"],
    &["agent"],
];

/// It is written when the call finishes, or as `cancelled` if the call is dropped first.
pub(crate) struct Record {
    log: Log,
    entry: AuditEntry,
    written: bool,
}

impl Record {
    pub fn new(log: &Log, action: &str) -> Self {
        let entry = AuditEntry {
            tenant: DEFAULT_TENANT.to_owned(),
            time: Some(time::timestamp(time::now())),
            action: action.to_owned(),
            trace_id: reins_telemetry::trace::current().trace_id(),
            ..Default::default()
        };
        Self { log: log.clone(), entry, written: false }
    }

    /// Moves the record out, leaving one that writes nothing.
    pub fn take(&mut self) -> Self {
        let written = mem::replace(&mut self.written, true);
        Self { log: self.log.clone(), entry: mem::take(&mut self.entry), written }
    }

    pub fn trace_id(&self) -> &str {
        &self.entry.trace_id
    }

    pub fn set_caller(&mut self, caller: &Caller) {
        attribute(&mut self.entry, caller);
    }

    pub fn set_action(&mut self, action: &str) {
        action.clone_into(&mut self.entry.action);
    }

    pub fn set_resource(&mut self, resource: impl Into<String>) {
        self.entry.resource = resource.into();
    }

    pub fn set_run(&mut self, run_id: &str) {
        run_id.clone_into(&mut self.entry.run_id);
    }

    /// Notes what a request is about, and its digest.
    pub fn describe(&mut self, request: &DynamicMessage, encoded: &[u8]) {
        let text = |path: &[&str]| text_at(request, path).map(str::to_owned);
        self.entry.resource =
            RESOURCE_FIELDS.iter().find_map(|path| text(path)).unwrap_or_default();
        self.entry.run_id = text(&["run_id"]).unwrap_or_default();
        self.entry.call_id = text(&["call_id"]).unwrap_or_default();
        self.entry.digest = self.log.0.keys.signer().digest(&self.entry.tenant, encoded);
    }

    /// Notes the id of what the call created.
    pub fn describe_response(&mut self, response: &DynamicMessage) {
        let created = |paths: [&[&str]; 2]| {
            paths.iter().find_map(|path| text_at(response, path)).unwrap_or_default().to_owned()
        };
        if self.entry.run_id.is_empty() {
            self.entry.run_id = created([&["run", "id"], &["event", "run_accepted", "run_id"]]);
        }
        if self.entry.resource.is_empty() {
            self.entry.resource = created([&["memory", "id"], &["experiment", "id"]]);
        }
    }

    pub fn has_filter_hits(&self) -> bool {
        !self.entry.filter_hits.is_empty()
    }

    /// Each rule counts once for a call. If the call's entry is written already, as a stream's
    /// is, a new hit gets an entry of its own.
    pub fn add_filter_hits(&mut self, hits: Vec<FilterHit>) {
        for hit in hits {
            if self.entry.filter_hits.contains(&hit) {
                continue;
            }
            if self.written {
                self.add(|entry| {
                    entry.action = "filter.output".into();
                    entry.filter_hits = vec![hit.clone()];
                });
            }
            self.entry.filter_hits.push(hit);
        }
    }

    /// Records something else that the call did, as an edited copy of its entry.
    pub fn add(&self, edit: impl FnOnce(&mut AuditEntry)) {
        let mut entry = AuditEntry { time: None, decision: "ok".into(), ..self.entry.clone() };
        edit(&mut entry);
        self.log.record(entry);
    }

    /// Records that the call was made. Its outcome then gets the time at which it is known.
    pub fn announce(&mut self) {
        let time = self.entry.time.take();
        self.add(|entry| {
            entry.time = time;
            entry.decision = "requested".into();
        });
    }

    /// Queues the entry, unless that has been done.
    pub fn finish(&mut self, error: Option<&Status>) {
        if !mem::replace(&mut self.written, true) {
            let decision = word(error.map_or(Code::Ok, Status::code));
            self.log.record(AuditEntry { decision, ..self.entry.clone() });
        }
    }

    /// As [`Self::refuse`], for a call whose sender has not shown that they are whom it would act for.
    pub fn refuse_stranger(mut self, status: &Status) {
        self.entry.actor.clear();
        self.entry.delegate.clear();
        self.refuse(status);
    }

    /// Finishes a call that reached no backend.
    pub fn refuse(mut self, status: &Status) {
        // These come before or from the rate limit, so nothing else bounds their number.
        let (reason, floods) = match status.code() {
            Code::Unauthenticated => ("unauthenticated", true),
            Code::ResourceExhausted => ("quota", true),
            Code::Unavailable => ("unavailable", true),
            Code::PermissionDenied => ("forbidden", false),
            _ if self.has_filter_hits() => ("filter", false),
            _ => ("invalid", false),
        };
        REFUSALS.inc([reason]);
        if floods {
            self.written = true;
            let entry = mem::take(&mut self.entry);
            self.log.record_flood(AuditEntry { decision: word(status.code()), ..entry });
        }
        self.finish(Some(status));
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.written {
            return;
        }
        // Anyone can hang up before they are recognised, as often as they like.
        let entry = AuditEntry { decision: word(Code::Cancelled), ..mem::take(&mut self.entry) };
        if entry.actor.is_empty() { self.log.record_flood(entry) } else { self.log.record(entry) }
    }
}

pub(crate) fn attribute(entry: &mut AuditEntry, caller: &Caller) {
    entry.tenant.clone_from(&caller.tenant);
    entry.actor.clone_from(&caller.user);
    entry.delegate.clone_from(&caller.delegate);
    entry.credential.clone_from(&caller.credential);
}
