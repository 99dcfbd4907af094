//! The handlers against real databases. What needs vectors or whole runs is tested end to end.

use std::sync::Arc;
use std::time::Duration;

use reins_proto::time::{now, timestamp};
use reins_proto::v1::assemble_context_response::Result as Assembled;
use reins_proto::v1::conversation_service_server::ConversationService;
use reins_proto::v1::erasure_service_server::ErasureService;
use reins_proto::v1::long_term_memory_service_server::LongTermMemoryService;
use reins_proto::v1::memory_service_server::MemoryService;
use reins_proto::v1::*;
use reins_store::on_both_databases;
use reins_store::testing::TestDb;
use tonic::{Code, Request};

use crate::partition::Partitions;
use crate::{MIGRATIONS, Service, vectors};

on_both_databases!(
    a_turn_is_stored_once_and_read_in_pages,
    a_deleted_conversation_does_not_come_back,
    what_is_deleted_leaves_the_notes_of_earlier_turns,
    what_is_deleted_while_a_turn_waits_leaves_its_context,
    a_run_that_ends_after_erasure_brings_nothing_back,
    an_erased_user_leaves_no_row_in_time_and_can_come_back,
    a_partition_that_is_filled_again_outlives_its_erasure,
    replicas_see_each_others_writes_and_deletions,
    concurrent_duplicates_merge,
    corrections_form_one_history,
    a_repeated_import_undoes_no_correction,
    an_expired_memory_is_gone_and_frees_its_id,
    expiry_spares_the_entries_between_expired_ones,
);

/// One replica, as one user sees it.
struct Replica(Service);

fn ask<T>(message: T) -> Request<T> {
    let caller = Caller { tenant: "acme".into(), user: "ann".into(), ..Default::default() };
    reins_mesh::request(&caller, message)
}

fn turn(run_id: &str) -> Turn {
    let (run_id, conversation_id) = (run_id.into(), "chat".into());
    Turn { run_id, conversation_id, start_time: Some(timestamp(now())), ..Default::default() }
}

fn say(role: Role, text: &str) -> Message {
    Message { role: role.into(), text: text.into(), ..Default::default() }
}

fn memory(id: &str, text: &str) -> Memory {
    Memory { id: id.into(), text: text.into(), ..Default::default() }
}

impl Replica {
    async fn start(db: &TestDb) -> Self {
        let db = db.open(&[MIGRATIONS]).await;
        let partitions = Partitions::new(db.clone(), &crate::KINDS, None, vectors::unused(), 0.4);
        Self(Service {
            db,
            partitions: Arc::new(partitions),
            episode_retention: Duration::from_secs(600),
        })
    }

    /// Begins a turn, and returns its context and the request that would end it.
    async fn begin(&self, turn: Turn, input: &str) -> (Vec<Message>, StoreTurnRequest) {
        let mut messages = vec![say(Role::User, input)];
        let request = AssembleContextRequest {
            turn: Some(turn.clone()),
            messages: messages.clone(),
            context_window: 8000,
            ..Default::default()
        };
        let response = self.0.assemble_context(ask(request)).await.unwrap().into_inner();
        let Some(Assembled::Context(context)) = response.result else { panic!("no context") };
        let provider_data = Some(ProviderData::default());
        messages.push(Message { provider_data, ..say(Role::Assistant, "Noted") });
        let run = Run {
            id: turn.run_id.clone(),
            agent: "assistant".into(),
            input: input.into(),
            origin: Origin::User.into(),
            ..Default::default()
        };
        let (reference, run) = (context.record.unwrap().reference, Some(run));
        let end = StoreTurnRequest { turn: Some(turn), messages, reference, run, reported: None };
        (context.messages, end)
    }

    /// The context of a turn that goes on after a pause.
    async fn restore(&self, begun: &StoreTurnRequest) -> String {
        let request = AssembleContextRequest {
            turn: begun.turn.clone(),
            messages: begun.messages[..1].to_vec(),
            reference: begun.reference.clone(),
            context_window: 8000,
            restore: true,
            ..Default::default()
        };
        format!("{:?}", self.0.assemble_context(ask(request)).await.unwrap().into_inner())
    }

    async fn set_state(&self, values: &[(&str, &str)], remove_keys: &[&str]) {
        let request = UpdateConversationStateRequest {
            conversation_id: "chat".into(),
            values: values.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            remove_keys: remove_keys.iter().map(|&key| key.into()).collect(),
            on_behalf_of: None,
        };
        self.0.update_conversation_state(ask(request)).await.unwrap();
    }

    async fn delete(&self, conversation: &str) -> bool {
        let conversation_id = conversation.into();
        let request = DeleteConversationRequest { conversation_id, on_behalf_of: None };
        self.0.delete_conversation(ask(request)).await.is_ok()
    }

    async fn end(&self, request: StoreTurnRequest) {
        self.0.store_turn(ask(request)).await.unwrap();
    }

    async fn add(&self, memory: Memory, replaces: &str) -> Result<Memory, tonic::Status> {
        let (memory, replaces) = (Some(memory), replaces.into());
        let request = CreateMemoryRequest { memory, replaces, ..Default::default() };
        Ok(self.0.create_memory(ask(request)).await?.into_inner().memory.unwrap())
    }

    async fn search(&self, query: &str) -> Vec<String> {
        let request = SearchMemoriesRequest { query: query.into(), ..Default::default() };
        let found = self.0.search_memories(ask(request)).await.unwrap().into_inner().memories;
        found.into_iter().map(|memory| memory.text).collect()
    }

    async fn forget(&self, id: &str) {
        self.0.forget(ask(ForgetRequest { id: id.into() })).await.unwrap();
    }

    async fn erase(&self) {
        let erased = self.0.erase_user(ask(EraseUserRequest { user: "ann".into() })).await;
        assert!(erased.unwrap().into_inner().done);
    }

    async fn age_erasures(&self) {
        self.0.db.execute("UPDATE shelves SET erased_at = 1", vec![]).await.unwrap();
    }

    async fn rows(&self, table: &str) -> usize {
        self.0.db.query(format!("SELECT 1 FROM {table}"), vec![]).await.unwrap().len()
    }
}

async fn a_turn_is_stored_once_and_read_in_pages(db: TestDb) {
    let replica = Replica::start(&db).await;
    for (run, input) in [("1", "first"), ("2", "second")] {
        let (_, end) = replica.begin(turn(run), input).await;
        replica.end(end.clone()).await;
        replica.end(end).await;
    }
    let (context, _) = replica.begin(turn("3"), "third").await;
    assert_eq!(context.len(), 5);
    assert!(context[1].provider_data.is_some());
    assert_eq!(replica.rows("entries").await, 2);

    let (conversation_id, mut texts) = ("chat".into(), Vec::new());
    let mut request =
        ListConversationMessagesRequest { conversation_id, page_size: 3, ..Default::default() };
    for _ in 0..2 {
        let page = replica.0.list_conversation_messages(ask(request.clone())).await;
        let page = page.unwrap().into_inner();
        for message in page.messages.into_iter().flat_map(|stored| stored.message) {
            assert_eq!(message.provider_data, None);
            texts.push(message.text);
        }
        request.page_token = page.next_page_token;
    }
    assert_eq!(texts, ["first", "Noted", "second", "Noted"]);
    assert_eq!(request.page_token, "");
}

async fn a_deleted_conversation_does_not_come_back(db: TestDb) {
    let replica = Replica::start(&db).await;
    replica.end(replica.begin(turn("1"), "a secret").await.1).await;
    let (_, waiting) = replica.begin(turn("2"), "second").await;
    let queued = turn("3");
    let (_, first) = replica.begin(Turn { conversation_id: "new".into(), ..turn("4") }, "hi").await;

    assert!(replica.delete("chat").await && !replica.delete("new").await);
    assert!(!replica.restore(&waiting).await.contains("a secret"));
    replica.end(waiting).await;
    replica.end(replica.begin(queued, "third").await.1).await;
    replica.end(first).await;
    for table in ["conversations", "turns", "entries"] {
        assert_eq!(replica.rows(table).await, 0, "{table}");
    }

    // Its id may be used again.
    let later = Turn { start_time: Some(timestamp(now() + 1)), ..turn("5") };
    replica.end(replica.begin(later, "hello").await.1).await;
    assert_eq!(replica.rows("turns").await, 1);
}

async fn what_is_deleted_leaves_the_notes_of_earlier_turns(db: TestDb) {
    let replica = Replica::start(&db).await;
    for id in ["kept", "forgotten", "expired", "corrected", "rewritten"] {
        replica.add(memory(id, &format!("tea <{id}>")), "").await.unwrap();
    }
    let elsewhere =
        Turn { conversation_id: "other".into(), agent: "assistant".into(), ..turn("0") };
    replica.end(replica.begin(elsewhere.clone(), "tea episode").await.1).await;
    replica.set_state(&[("plan", "gold"), ("card", "removed"), ("city", "changed")], &[]).await;
    let policy = Some(MemoryPolicy { episodes: 1, ..Default::default() });
    let (first, end) =
        replica.begin(Turn { policy, agent: elsewhere.agent, ..turn("1") }, "tea").await;
    replica.end(end).await;
    assert_eq!(replica.begin(turn("2"), "thanks").await.0[0], first[0]);

    replica.forget("forgotten").await;
    let expire = "UPDATE entries SET expires_at = 1 WHERE id = 'expired'";
    replica.0.db.execute(expire, vec![]).await.unwrap();
    replica.add(memory("", "coffee"), "corrected").await.unwrap();
    replica.add(memory("rewritten", "cocoa"), "").await.unwrap();
    replica.set_state(&[("city", "Rome")], &["card"]).await;
    replica.delete("other").await;

    let (context, _) = replica.begin(turn("2"), "thanks").await;
    let list =
        ListConversationMessagesRequest { conversation_id: "chat".into(), ..Default::default() };
    let listed = replica.0.list_conversation_messages(ask(list)).await.unwrap().into_inner();
    let note = &context[0].note;
    assert_eq!(note, &listed.messages[0].message.as_ref().unwrap().note);
    assert!(
        note.contains("kept") && note.contains("gold") && note.ends_with("</memories>"),
        "{note}"
    );
    for gone in ["forgotten", "expired", "corrected", "rewritten", "removed", "changed", "episode"]
    {
        assert!(first[0].note.contains(gone) && !note.contains(gone), "{gone}: {note}");
    }
}

async fn what_is_deleted_while_a_turn_waits_leaves_its_context(db: TestDb) {
    let replica = Replica::start(&db).await;
    replica.add(memory("a", "green tea"), "").await.unwrap();
    replica.set_state(&[("plan", "gold"), ("card", "4242")], &[]).await;
    let (_, waiting) = replica.begin(turn("1"), "tea").await;
    assert!(replica.restore(&waiting).await.contains("green tea"));

    replica.forget("a").await;
    replica.set_state(&[("plan", "silver")], &["card"]).await;
    let context = replica.restore(&waiting).await;
    assert!(context.contains("gold") && !context.contains("green") && !context.contains("4242"));
}

async fn a_run_that_ends_after_erasure_brings_nothing_back(db: TestDb) {
    let replica = Replica::start(&db).await;
    replica.add(memory("", "Ann likes tea"), "").await.unwrap();
    replica.end(replica.begin(turn("1"), "tea").await.1).await;
    let late = Turn { conversation_id: "other".into(), ..turn("2") };
    let (_, end) = replica.begin(late.clone(), "more tea").await;

    replica.erase().await;
    replica.end(end).await;
    let texts = vec!["Ann likes green tea".into()];
    let remember = RememberRequest { turn: Some(late.clone()), texts, ..Default::default() };
    replica.0.remember(ask(remember)).await.unwrap();
    let extraction =
        StoreExtractionRequest { turn: Some(late), reply: r#"["Ann is tall"]"#.into() };
    replica.0.store_extraction(ask(extraction)).await.unwrap();
    for table in ["conversations", "turns", "entries"] {
        assert_eq!(replica.rows(table).await, 0, "{table}");
    }

    // The same person may come back.
    let back = Turn { start_time: Some(timestamp(now() + 1)), ..turn("3") };
    replica.end(replica.begin(back, "hello").await.1).await;
    assert_eq!(replica.rows("turns").await, 1);
}

async fn an_erased_user_leaves_no_row_in_time_and_can_come_back(db: TestDb) {
    let (first, second) = (Replica::start(&db).await, Replica::start(&db).await);
    first.add(memory("", "Ann likes tea"), "").await.unwrap();
    first.end(first.begin(turn("1"), "tea").await.1).await;
    first.erase().await;
    let progress = "INSERT INTO indexed SELECT tenant, id, 'model/1', last_seq FROM shelves";
    first.0.db.execute(progress, vec![]).await.unwrap();
    first.0.partitions.expire().await.unwrap();
    assert_eq!(first.rows("shelves").await, 2);

    first.age_erasures().await;
    assert!(second.search("tea").await.is_empty());
    first.0.partitions.expire().await.unwrap();
    assert_eq!((first.rows("shelves").await, first.rows("indexed").await), (0, 0));

    // This gets a number that the second replica has already seen.
    first.add(memory("", "Ann likes green tea"), "").await.unwrap();
    assert_eq!(second.search("tea").await, ["Ann likes green tea"]);
}

async fn a_partition_that_is_filled_again_outlives_its_erasure(db: TestDb) {
    let replica = Replica::start(&db).await;
    replica.erase().await;
    replica.add(memory("", "Ann likes tea"), "").await.unwrap();
    replica.age_erasures().await;
    replica.0.partitions.expire().await.unwrap();
    assert_eq!(replica.rows("shelves").await, 1);
    assert_eq!(replica.search("tea").await, ["Ann likes tea"]);
}

async fn replicas_see_each_others_writes_and_deletions(db: TestDb) {
    let (first, second) = (Replica::start(&db).await, Replica::start(&db).await);
    for (id, text) in [("a", "green tea"), ("b", "black tea"), ("c", "coffee")] {
        first.add(memory(id, text), "").await.unwrap();
        assert_eq!(second.search(text).await[0], text);
    }
    first.forget("a").await;
    assert_eq!(second.search("green tea").await, ["black tea"]);
    first.forget("b").await;
    first.add(memory("a", "white tea"), "").await.unwrap();
    assert_eq!(second.search("tea").await, ["white tea"]);
}

async fn concurrent_duplicates_merge(db: TestDb) {
    let (first, second) = (Replica::start(&db).await, Replica::start(&db).await);
    let (a, b, c) = tokio::join!(
        first.add(memory("", "Ann likes tea."), ""),
        second.add(memory("", "ann  likes ＴＥＡ"), ""),
        second.add(memory("", "Ann likes no tea"), ""),
    );
    let (a, b, c) = (a.unwrap().id, b.unwrap().id, c.unwrap().id);
    assert!(a == b && a != c);
    assert_eq!(first.rows("entries").await, 2);
}

async fn corrections_form_one_history(db: TestDb) {
    let replica = Replica::start(&db).await;
    replica.add(memory("city", "Ann lives in Oslo"), "").await.unwrap();
    replica.add(memory("city", "Ann lives in Rome"), "").await.unwrap();
    let latest = replica.add(memory("", "Ann lives in Lima"), "city").await.unwrap();
    assert_eq!(replica.add(memory("", "Ann lives in Lima"), "city").await.unwrap(), latest);
    assert_eq!(replica.search("where Ann lives").await, ["Ann lives in Lima"]);

    let request = GetMemoryRequest { id: latest.id.clone(), ..Default::default() };
    let history = replica.0.get_memory(ask(request)).await.unwrap().into_inner().history;
    let history: Vec<_> = history.iter().map(|memory| &memory.text).collect();
    assert_eq!(history, ["Ann lives in Rome", "Ann lives in Oslo"]);

    for (id, code) in [("city", Code::FailedPrecondition), ("nothing", Code::NotFound)] {
        let refused = replica.add(memory("", "Ann lives in Bern"), id).await.unwrap_err();
        assert_eq!(refused.code(), code);
    }
    replica.forget(&latest.id).await;
    assert_eq!(replica.rows("entries").await, 0);
}

async fn a_repeated_import_undoes_no_correction(db: TestDb) {
    let replica = Replica::start(&db).await;
    let memories = vec![memory("", "Ann lives in Oslo"), memory("", "Ann lives in Oslo")];
    let import = ImportMemoriesRequest { memories, ..Default::default() };
    let first = replica.0.import_memories(ask(import.clone())).await.unwrap().into_inner();
    assert_eq!((first.created, first.unchanged), (1, 1));
    let old = replica.add(memory("", "Ann lives in Oslo"), "").await.unwrap();
    let new = replica.add(memory("", "Ann lives in Rome"), &old.id).await.unwrap();
    replica.0.import_memories(ask(import)).await.unwrap();
    assert_eq!(replica.search("Ann").await, ["Ann lives in Rome"]);

    replica.add(memory("", "Ann lives in Oslo"), &new.id).await.unwrap();
    assert_eq!(replica.search("Ann").await, ["Ann lives in Oslo"]);
}

async fn an_expired_memory_is_gone_and_frees_its_id(db: TestDb) {
    let replica = Replica::start(&db).await;
    let expire_time = Some(timestamp(now() + 600_000));
    for id in ["a", "b"] {
        replica
            .add(Memory { expire_time, ..memory(id, "The door code is 1234") }, "")
            .await
            .unwrap();
    }
    replica.0.db.execute("UPDATE entries SET expires_at = 1 WHERE id = 'a'", vec![]).await.unwrap();
    assert_eq!(replica.search("door").await.len(), 1);
    replica.add(memory("a", "The door is blue"), "").await.unwrap();

    replica.0.db.execute("UPDATE entries SET expires_at = 1 WHERE id = 'b'", vec![]).await.unwrap();
    replica.0.partitions.expire().await.unwrap();
    assert_eq!(replica.search("door").await, ["The door is blue"]);
    assert_eq!(replica.rows("entries").await, 1);
}

async fn expiry_spares_the_entries_between_expired_ones(db: TestDb) {
    let replica = Replica::start(&db).await;
    for (id, text) in [("a", "green tea"), ("b", "black tea"), ("c", "white tea")] {
        replica.add(memory(id, text), "").await.unwrap();
    }
    let age = "UPDATE entries SET expires_at = 1 WHERE id <> 'b'";
    replica.0.db.execute(age, vec![]).await.unwrap();
    replica.0.partitions.expire().await.unwrap();
    assert_eq!(replica.rows("entries").await, 1);
    assert_eq!(replica.search("tea").await, ["black tea"]);
}
