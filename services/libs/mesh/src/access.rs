//! Which service may call what. Whatever is not listed here is refused.

use crate::Service::{self, Evaluator, Gateway, Memory, Runtime, ToolExecutor, ToolRegistry};

/// A caller, a server, and what it may call there: a whole gRPC service or one method.
const CALLS: &[(Service, Service, &[&str])] = &[
    (
        Gateway,
        Runtime,
        &[
            "RunService",
            "ReleaseService",
            "ResourceService",
            "SecretService",
            "ErasureService",
            "RuntimeService/TakeFeed",
            "RuntimeService/CompleteConsent",
            "RuntimeService/ListWaitingMessages",
            "RuntimeService/SignWebhook",
        ],
    ),
    (
        Gateway,
        ToolRegistry,
        &[
            "ToolService",
            "GrantService",
            "ResourceService",
            "SecretService",
            "ErasureService",
            "ToolRegistryService/PutFilterRules",
        ],
    ),
    (
        Gateway,
        Memory,
        &["ConversationService", "LongTermMemoryService", "KnowledgeService", "ErasureService"],
    ),
    (
        Gateway,
        Evaluator,
        &["EvaluationService", "AlertFeedService", "ResourceService", "ErasureService"],
    ),
    (
        Evaluator,
        Runtime,
        &[
            "RuntimeService/RehearseRun",
            "RuntimeService/DropScratch",
            "RuntimeService/TakeFeed",
            "RuntimeService/PinAgent",
            "RuntimeService/CheckVariables",
            "RuntimeService/GetOpening",
            "RunService/GetRun",
            "RunService/ListRuns",
            "RunService/ListRunEvents",
            "RunService/CancelRun",
            "ResourceService/GetResource",
            "ReleaseService/ListReleases",
            "ReleaseService/RollBack",
        ],
    ),
    (Evaluator, ToolRegistry, &["ToolService/ListTools"]),
    (
        Runtime,
        Memory,
        &[
            "MemoryService",
            "ErasureService",
            "ConversationService/GetConversation",
            "ConversationService/UpdateConversationState",
            "ConversationService/ListConversationMessages",
        ],
    ),
    (
        Runtime,
        ToolRegistry,
        &[
            "ToolRegistryService/ResolveTools",
            "ToolRegistryService/AuthorizeCall",
            "ToolRegistryService/BacktestCalls",
            "ToolRegistryService/PinTools",
            "ToolRegistryService/CallTool",
            "ToolRegistryService/SettleCall",
        ],
    ),
    (ToolRegistry, ToolExecutor, &["ToolExecutorService"]),
];

/// Whether `caller` may call the gRPC `path` on `server`.
///
/// The gateway may check anyone's health, and others that of the services that they call.
pub fn allows(caller: Service, server: Service, path: &str) -> bool {
    let granted = CALLS.iter().find(|(from, to, _)| (*from, *to) == (caller, server));
    if path.starts_with("/grpc.health.v1.Health/") {
        return caller == Gateway || granted.is_some();
    }
    let Some((method, (_, _, granted))) = path.strip_prefix("/reins.v1.").zip(granted) else {
        return false;
    };
    let service = method.split_once('/').map(|(service, _)| service);
    granted.iter().any(|grant| *grant == method || Some(*grant) == service)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_runtime_can_have_a_tool_called() {
        let callers = |server, path| {
            Service::ALL.into_iter().filter(|from| allows(*from, server, path)).collect::<Vec<_>>()
        };
        assert_eq!(callers(ToolRegistry, "/reins.v1.ToolRegistryService/CallTool"), [Runtime]);
        assert_eq!(callers(ToolExecutor, "/reins.v1.ToolExecutorService/Execute"), [ToolRegistry]);
    }

    #[test]
    fn an_executor_can_call_nobody() {
        for server in Service::ALL {
            assert!(!allows(ToolExecutor, server, "/grpc.health.v1.Health/Check"));
            assert!(!allows(ToolExecutor, server, "/reins.v1.RunService/GetRun"));
        }
    }

    #[test]
    fn a_grant_covers_no_name_that_merely_starts_like_it() {
        assert!(allows(Evaluator, Runtime, "/reins.v1.RunService/GetRun"));
        assert!(!allows(Evaluator, Runtime, "/reins.v1.RunService/GetRunSecrets"));
        assert!(!allows(Gateway, Runtime, "/reins.v1.RunServiceAdmin/GetRun"));
    }
}
