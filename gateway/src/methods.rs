//! The public API: who may call each RPC, how it is audited, and who serves it. An RPC that has
//! no row here is refused.

use std::collections::HashMap;
use std::sync::LazyLock;

use http::uri::PathAndQuery;
use prost_reflect::MethodDescriptor;
use reins_contract::DESCRIPTORS;
use reins_mesh::Service::{self, Evaluator, Gateway, Memory, Runtime, ToolRegistry};
use reins_proto::role::{ADMIN, APPROVER, AUDITOR, DELEGATE, OPERATOR, USER};
use reins_proto::v1::Caller;

use self::Effect::{Change, Read, Run, Steer};

const USERS: Who = Who::Roles(&[USER, ADMIN]);
const ADMINS: Who = Who::Roles(&[ADMIN]);
const MANAGERS: Who = Who::Roles(&[ADMIN, OPERATOR]);
const AUDITORS: Who = Who::Roles(&[AUDITOR]);
const DECIDERS: Who = Who::Deciders;
const ANYONE: Who = Who::AnyCredential;

type Row = (&'static str, Who, &'static str, Effect, Service);

/// By service: the method, who may call it, its action in the audit log, its effect, who serves it.
#[rustfmt::skip]
static TABLE: &[(&str, &[Row])] = &[
    ("RunService", &[
        ("CreateRun",                USERS,    "run.create",          Run,    Runtime),
        ("ExecuteRun",               USERS,    "run.execute",         Run,    Runtime),
        ("StreamRun",                USERS,    "run.stream",          Run,    Runtime),
        ("WatchRun",                 USERS,    "run.watch",           Read,   Runtime),
        ("GetRun",                   USERS,    "run.get",             Read,   Runtime),
        ("ListRuns",                 USERS,    "run.list",            Read,   Runtime),
        ("ListAgents",               USERS,    "agent.list",          Read,   Runtime),
        ("ListRunEvents",            USERS,    "run.events",          Read,   Runtime),
        ("CancelRun",                USERS,    "run.stop",            Steer,  Runtime),
        ("SubmitFeedback",           USERS,    "run.feedback",        Change, Runtime),
        ("SummarizeRuns",            ADMINS,   "run.summarize",       Read,   Runtime),
        ("ReportUsage",              ADMINS,   "run.usage",           Read,   Runtime),
        ("DecideCall",               DECIDERS, "approval.decide",     Steer,  Runtime),
        ("ResolveCall",              DECIDERS, "approval.resolve",    Steer,  Runtime),
        ("ListPendingCalls",         DECIDERS, "approval.list",       Read,   Runtime),
        ("WatchPendingCalls",        DECIDERS, "approval.watch",      Read,   Runtime),
        ("ListCallMessages",         DECIDERS, "approval.read",       Read,   Runtime),
        ("GetCall",                  DECIDERS, "approval.get",        Read,   Runtime),
        ("ClaimCall",                USERS,    "call.claim",          Steer,  Runtime),
        ("CompleteCall",             USERS,    "call.complete",       Steer,  Runtime),
        ("SendMessage",              USERS,    "run.send",            Steer,  Runtime),
        ("AddReply",                 USERS,    "conversation.reply",  Run,    Runtime),
        ("ForkRun",                  USERS,    "conversation.fork",   Run,    Runtime),
        ("GetPrompt",                ADMINS,   "run.prompt",          Read,   Runtime),
        ("CreateAttachment",         USERS,    "attachment.create",   Change, Runtime),
        ("GetAttachment",            DECIDERS, "attachment.get",      Read,   Runtime),
        ("BacktestRules",            ADMINS,   "run.backtest",        Read,   Runtime),
        ("TestModel",                ADMINS,   "model.test",          Read,   Runtime),
    ]),
    ("ResourceService", &[
        ("ApplyResources",           ADMINS,   "resource.apply",      Change, Gateway),
        ("GetResource",              ADMINS,   "resource.get",        Read,   Gateway),
        ("ListResources",            ADMINS,   "resource.list",       Read,   Gateway),
        ("DeleteResource",           ADMINS,   "resource.delete",     Change, Gateway),
    ]),
    ("ReleaseService", &[
        ("CreateRelease",            ADMINS,   "release.create",      Change, Gateway),
        ("RollBack",                 ADMINS,   "release.rollback",    Change, Runtime),
        ("ListReleases",             ADMINS,   "release.list",        Read,   Runtime),
    ]),
    ("ScheduleService", &[
        ("ListSchedules",            ADMINS,   "schedule.list",       Read,   Gateway),
        ("PauseSchedule",            ADMINS,   "schedule.pause",      Change, Gateway),
        ("ResumeSchedule",           ADMINS,   "schedule.resume",     Change, Gateway),
        ("RunSchedule",              ADMINS,   "schedule.run",        Change, Gateway),
    ]),
    ("DeliveryService", &[
        ("ListDeliveries",           ADMINS,   "delivery.list",       Read,   Gateway),
        ("ResendDelivery",           ADMINS,   "delivery.resend",     Change, Gateway),
    ]),
    ("SecretService", &[
        ("SetSecret",                MANAGERS, "secret.set",          Change, Gateway),
        ("ListSecrets",              MANAGERS, "secret.list",         Read,   Gateway),
        ("DeleteSecret",             MANAGERS, "secret.delete",       Change, Gateway),
    ]),
    ("ToolService", &[
        ("ListTools",                USERS,    "tool.list",           Read,   ToolRegistry),
        ("SearchTools",              USERS,    "tool.search",         Read,   ToolRegistry),
    ]),
    ("GrantService", &[
        ("BeginConsent",             USERS,    "grant.begin",         Change, ToolRegistry),
        ("FinishConsent",            USERS,    "grant.finish",        Change, ToolRegistry),
        ("ListGrants",               USERS,    "grant.list",          Read,   ToolRegistry),
        ("RevokeGrant",              USERS,    "grant.revoke",        Change, ToolRegistry),
    ]),
    ("ConversationService", &[
        ("ListConversations",        USERS,    "conversation.list",   Read,   Memory),
        ("GetConversation",          USERS,    "conversation.get",    Read,   Memory),
        ("ListConversationMessages", USERS,    "conversation.read",   Read,   Memory),
        ("UpdateConversationState",  USERS,    "conversation.update", Change, Memory),
        ("DeleteConversation",       USERS,    "conversation.delete", Change, Memory),
    ]),
    ("LongTermMemoryService", &[
        ("CreateMemory",             USERS,    "memory.create",       Change, Memory),
        ("ImportMemories",           USERS,    "memory.import",       Change, Memory),
        ("SearchMemories",           USERS,    "memory.search",       Read,   Memory),
        ("ListMemories",             USERS,    "memory.list",         Read,   Memory),
        ("GetMemory",                USERS,    "memory.get",          Read,   Memory),
        ("DeleteMemory",             USERS,    "memory.delete",       Change, Memory),
        ("SearchEpisodes",           USERS,    "episode.search",      Read,   Memory),
        ("GetSearchStatus",          ANYONE,   "memory.status",       Read,   Memory),
    ]),
    ("KnowledgeService", &[
        ("SetCollection",            ADMINS,   "collection.set",      Change, Memory),
        ("GetCollection",            ADMINS,   "collection.get",      Read,   Memory),
        ("ListCollections",          USERS,    "collection.list",     Read,   Memory),
        ("DeleteCollection",         ADMINS,   "collection.delete",   Change, Memory),
        ("PutDocuments",             ADMINS,   "document.put",        Change, Memory),
        ("ListDocuments",            ADMINS,   "document.list",       Read,   Memory),
        ("DeleteDocuments",          ADMINS,   "document.delete",     Change, Memory),
        ("SearchKnowledge",          USERS,    "document.search",     Read,   Memory),
    ]),
    ("EvaluationService", &[
        ("StageCases",               ADMINS,   "dataset.stage",       Change, Evaluator),
        ("CreateDataset",            ADMINS,   "dataset.create",      Change, Evaluator),
        ("ListDatasets",             ADMINS,   "dataset.list",        Read,   Evaluator),
        ("ListCases",                ADMINS,   "dataset.read",        Read,   Evaluator),
        ("DeleteDataset",            ADMINS,   "dataset.delete",      Change, Evaluator),
        ("CreateExperiment",         ADMINS,   "experiment.create",   Change, Evaluator),
        ("GetExperiment",            ADMINS,   "experiment.get",      Read,   Evaluator),
        ("ListExperiments",          ADMINS,   "experiment.list",     Read,   Evaluator),
        ("CancelExperiment",         ADMINS,   "experiment.cancel",   Change, Evaluator),
        ("DeleteExperiment",         ADMINS,   "experiment.delete",   Change, Evaluator),
        ("ListTrials",               ADMINS,   "experiment.read",     Read,   Evaluator),
        ("PinBaseline",              ADMINS,   "experiment.pin",      Change, Evaluator),
        ("CompareExperiments",       ADMINS,   "experiment.compare",  Read,   Evaluator),
        ("GetRunRecord",             USERS,    "score.get",           Read,   Evaluator),
        ("ListRunRecords",           ADMINS,   "score.list",          Read,   Evaluator),
        ("GetQuality",               ADMINS,   "quality.get",         Read,   Evaluator),
        ("ListQualityAlerts",        ADMINS,   "quality.alerts",      Read,   Evaluator),
        ("CheckGate",                ADMINS,   "experiment.gate",     Read,   Evaluator),
        ("CompareShare",             ADMINS,   "quality.compare",     Read,   Evaluator),
    ]),
    ("KeyService", &[
        ("CreateKey",                MANAGERS, "key.create",          Change, Gateway),
        ("ListKeys",                 MANAGERS, "key.list",            Read,   Gateway),
        ("RevokeKey",                MANAGERS, "key.revoke",          Change, Gateway),
    ]),
    ("AuditService", &[
        ("ListAuditEntries",         AUDITORS, "audit.list",          Read,   Gateway),
        ("GetAuditCheckpoint",       AUDITORS, "audit.checkpoint",    Read,   Gateway),
    ]),
    ("UserService", &[
        ("ForgetUser",               USERS,    "user.forget",         Change, Gateway),
        ("ExportUser",               USERS,    "user.export",         Read,   Runtime),
        ("GetErasure",               USERS,    "user.erasure",        Read,   Gateway),
    ]),
    ("StatusService", &[
        ("GetStatus",                ANYONE,   "status.get",          Read,   Gateway),
    ]),
];

/// Who may call an RPC. The backend then bounds the call to the caller's tenant and user.
#[derive(Clone, Copy)]
pub(crate) enum Who {
    Roles(&'static [&'static str]),
    /// Users, approvers, and holders of a tenant's own roles, any of which a tool may name as its
    /// approver. The runtime checks the role that each call names.
    Deciders,
    AnyCredential,
}

impl Who {
    pub fn admits(self, caller: &Caller) -> bool {
        match self {
            Self::Roles(roles) => roles.iter().any(|role| caller.has_role(role)),
            Self::Deciders => {
                caller.roles.iter().any(|role| ![OPERATOR, AUDITOR, DELEGATE].contains(&&**role))
            }
            Self::AnyCredential => true,
        }
    }

    /// The roles, for a refusal.
    pub fn describe(self) -> String {
        match self {
            Self::Roles(roles) => roles.join(" or "),
            _ => format!("{USER} or {APPROVER}"),
        }
    }
}

/// What a call does, and so when it must be in the audit log.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// Changes nothing. It is recorded with the next batch.
    Read,
    /// Starts a run. The runtime commits `run.start` together with the run itself, so the call's
    /// own entry can also wait for the next batch.
    Run,
    /// Changes a run, which the runtime likewise records in the commit that makes the change.
    Steer,
    /// Recorded before it is attempted, and again before it is acknowledged.
    Change,
}

pub(crate) struct Method {
    pub path: PathAndQuery,
    pub descriptor: MethodDescriptor,
    pub who: Who,
    pub action: &'static str,
    pub effect: Effect,
    /// What the gateway serves itself is configuration or its own record, and is not reviewed.
    pub backend: Service,
}

impl Method {
    /// Whether a call stays open for as long as a run or a watcher lasts.
    pub fn waits(&self) -> bool {
        self.effect == Run || self.descriptor.is_server_streaming()
    }
}

static METHODS: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
    let rows = TABLE.iter().flat_map(|(service, rows)| rows.iter().map(move |row| (service, row)));
    let methods = rows.map(|(service, &(name, who, action, effect, backend))| {
        let service = format!("reins.v1.{service}");
        let descriptor = (DESCRIPTORS.get_service_by_name(&service))
            .and_then(|service| service.methods().find(|method| method.name() == name))
            .expect("each row names a method");
        let path = format!("/{service}/{name}");
        let parsed = path.parse().expect("names are valid in a path");
        (path, Method { path: parsed, descriptor, who, action, effect, backend })
    });
    methods.collect()
});

pub(crate) fn find(path: &str) -> Option<&'static Method> {
    METHODS.get(path)
}

/// The full names of the public services.
pub fn services() -> impl Iterator<Item = String> {
    TABLE.iter().map(|(service, _)| format!("reins.v1.{service}"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_method_of_a_public_service_has_a_row_and_its_own_action() {
        let mut actions = HashSet::new();
        for service in services().map(|name| DESCRIPTORS.get_service_by_name(&name).unwrap()) {
            for method in service.methods() {
                let path = format!("/{}/{}", service.full_name(), method.name());
                let row = find(&path).unwrap_or_else(|| panic!("{path} has no row"));
                assert!(actions.insert(row.action), "{} is used twice", row.action);
                assert!(!method.is_client_streaming(), "the gateway reads one request");
            }
        }
    }
}
