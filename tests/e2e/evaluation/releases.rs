//! Drafts, releases and gates, on a desk whose answer names the version of each part of its graph.

use super::*;

/// The agent `front` asks the tool `stamp` and the agent `expert`, which has the Model `mind`.
pub(super) struct Desk {
    pub mesh: Mesh,
    pub fake: Fake,
}

impl Desk {
    pub async fn on(mesh: Mesh) -> Self {
        let desk = Self { mesh, fake: Fake::start().await };
        desk.fake.on_model(|request| {
            let own = request.texts("system").concat();
            match request.step() {
                _ if own.starts_with("expert") => {
                    Reply::text(&format!("{own} {}", request.json()["model"].as_str().unwrap()))
                }
                0 => Reply::calls([("stamp", json!({})), ("ask", json!({"task": "Well?"}))]),
                _ => {
                    let results = request.texts("tool");
                    Reply::text(&format!("{own} {}", marks(&results[results.len() - 2..].concat())))
                }
            }
        });
        desk.fake.on("/stamp", |request| Reply::json(json!(request.query.replace('=', "-"))));
        desk.mesh.apply(&desk.graph(1)).await;
        desk
    }

    /// The YAML of the whole graph, with `front` last.
    pub fn graph(&self, n: u32) -> String {
        let model = self.fake.model("mind").replace("model: fake", &format!("model: mind-{n}"));
        format!(
            "{model}{}---\nkind: Agent\nname: expert\nmodel: mind\ninstructions: expert-{n}\n\
             ---\nkind: Tool\nname: ask\ndescription: Asks the expert\nagent: expert\n\
             {}---\nkind: Agent\nname: front\nmodel: main\ntools: [stamp, ask]\ninstructions: front-{n}\n",
            self.stamp(n),
            self.fake.model("main"),
        )
    }

    fn stamp(&self, n: u32) -> String {
        let url = self.fake.url(&format!("/stamp?stamp={n}"));
        format!(
            "---\nkind: Tool\nname: stamp\ndescription: Stamps a form\neffect: read\nhttp: {{method: GET, url: '{url}'}}\n"
        )
    }

    pub fn cli(&self, line: &str) -> Cli {
        self.mesh.cli(line.split(' '))
    }

    pub async fn draft(&self, yaml: &str) -> String {
        self.cli("apply --draft -f -").stdin(yaml).await.ok()
    }

    async fn answer(&self, flags: &str) -> String {
        self.cli(&format!("run front Hello {flags}")).json().await["output"]
            .as_str()
            .unwrap()
            .into()
    }

    async fn anns(&self) -> String {
        self.answer("--user ann").await
    }
}

/// The words of a text that name a version.
fn marks(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
    let is_mark =
        |word: &&str| ["stamp-", "expert-", "mind-"].iter().any(|it| word.starts_with(it));
    Vec::from_iter(words.filter(is_mark)).join(" ")
}

/// The answer when every part has this version.
pub(super) fn all(n: u32) -> String {
    format!("front-{n} stamp-{n} expert-{n} mind-{n}")
}

async fn a_draft_reaches_users_only_by_a_release(mesh: Mesh) {
    let desk = Desk::on(mesh).await;
    let drafted = desk.draft(&desk.graph(2)).await;
    assert!(drafted.contains("Tool stamp updated (draft version 2)"), "{drafted}");
    assert!(desk.draft(&desk.graph(2)).await.contains("Agent front unchanged (version 2)"));
    assert_eq!(
        each(&desk.cli("get agents --draft").json().await["resources"], "version"),
        json!(["2", "2"])
    );
    assert_eq!(desk.anns().await, all(1));
    assert_eq!(desk.answer("--agent-version 2").await, all(2));
    assert_eq!(desk.answer("--draft").await, all(2));
    for flag in ["--draft", "--agent-version 2"] {
        desk.cli(&format!("run front Hi --user ann {flag}")).await.fails(1, "needs the role admin");
    }

    let plan = desk.cli("release front --dry-run").await.ok();
    for line in
        ["Tool stamp: version 1 -> 2", "- instructions: expert-1", "+ instructions: expert-2"]
    {
        assert!(plan.contains(line), "{plan}");
    }
    assert_eq!(desk.anns().await, all(1));
    desk.cli("release front").await.ok();
    assert_eq!(desk.anns().await, all(2));
    assert!(desk.cli("get agent front").await.stderr.contains("users get version 2"));
    let other = desk.mesh.create_key("other", "eve", &["admin"]).await;
    assert_eq!(desk.cli("releases").key(&other).json().await["releases"], json!([]));
    desk.cli("release front").key(&other).await.fails(2, "no Agent named `front`");

    desk.draft(&desk.graph(3)).await;
    desk.cli("release front").await.ok();
    assert_eq!(desk.anns().await, all(3));
    assert_eq!(desk.answer("--user ann --agent-version 2").await, all(2));
    for version in [2, 1] {
        desk.cli("rollback front").await.ok();
        assert_eq!(desk.anns().await, all(version));
    }
    desk.cli("run front Hi --user ann --agent-version 3").await.fails(1, "needs the role admin");

    // A plain apply is live at once, and a draft that it repeats keeps its number.
    desk.cli("release front 2").await.ok();
    assert!(
        desk.cli("apply -f -")
            .stdin(desk.graph(3))
            .await
            .ok()
            .contains("Agent front updated (version 3)")
    );
    assert_eq!(desk.anns().await, all(3));
    desk.cli("rollback front").await.ok();
    assert_eq!(desk.anns().await, all(2));
}

#[tokio::test]
async fn a_release_pins_the_whole_graph_and_is_undone_in_one_command() {
    a_draft_reaches_users_only_by_a_release(Mesh::start().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_release_pins_the_whole_graph_and_is_undone_in_one_command_on_postgres() {
    a_draft_reaches_users_only_by_a_release(Mesh::builder().postgres().start().await).await;
}

#[tokio::test]
async fn a_released_agent_keeps_its_versions_through_an_apply_of_its_parts_and_a_restart() {
    let mut desk = Desk::on(Mesh::start().await).await;
    desk.cli("release front").await.ok();
    let applied = desk.cli("apply -f -").stdin(desk.stamp(2)).await;
    assert!(applied.stderr.contains("release 1 of `front` keeps version 1"), "{applied}");
    desk.mesh.restart().await;
    assert_eq!(desk.anns().await, all(1));
    assert!(desk.cli("tools call stamp {}").await.ok().contains("stamp-2"));
    desk.cli("delete tool stamp").await.fails(1, "needed by release 1 of `front`");
    desk.cli("delete agent front").await.ok();
    desk.cli("run front Hi").await.fails(2, "no Agent named `front`");
    desk.cli("delete tool stamp").await.ok();
}

#[tokio::test]
async fn a_plain_apply_of_a_released_agent_cannot_take_its_parts_back_by_accident() {
    let desk = Desk::on(Mesh::start().await).await;
    desk.draft(&desk.stamp(2)).await;
    desk.cli("release front").await.ok();
    let front =
        "---\nkind: Agent\nname: front\nmodel: main\ntools: [stamp, ask]\ninstructions: front-2\n";
    desk.cli("apply -f -").stdin(front).await.fails(1, "version 2 of Tool `stamp`");
    let applied = desk.cli("apply -f -").stdin(desk.stamp(2) + front).await;
    assert!(applied.stderr.contains("ends its release 1"), "{applied}");
    assert_eq!(desk.anns().await, "front-2 stamp-2 expert-1 mind-1");
}

#[tokio::test]
async fn an_earlier_version_and_a_rollback_bring_back_its_child_agents() {
    let desk = Desk::on(Mesh::start().await).await;
    desk.mesh.apply(&desk.graph(2)).await;
    let earlier = "front-1 stamp-2 expert-1 mind-2";
    assert_eq!(desk.answer("--agent-version 1").await, earlier);
    desk.cli("rollback front").await.ok();
    assert_eq!(desk.anns().await, earlier);
    desk.cli("rollback front").await.ok();
    assert_eq!(desk.anns().await, all(2));
}

#[tokio::test]
async fn a_fork_keeps_its_release_and_leaves_one_that_was_rolled_back() {
    let desk = Desk::on(Mesh::start().await).await;
    desk.draft(&desk.graph(2)).await;
    desk.cli("release front").await.ok();
    let run = id(&desk.cli("run front Hello --user ann").json().await);
    let fork =
        async || desk.cli(&format!("runs fork {run} --user ann")).json().await["output"].take();
    assert_eq!(fork().await, all(2));
    desk.cli("rollback front").await.ok();
    assert_eq!(fork().await, all(1));
    assert!(desk.cli(&format!("runs prompt {run}")).await.ok().contains("front-2"));
}

#[tokio::test]
async fn a_release_that_cannot_be_made_is_refused_with_the_cause_and_traffic_stays() {
    let desk = Desk::on(Mesh::start().await).await;
    desk.cli("release front 7").await.fails(2, "has no version 7");
    desk.cli("release frnot").await.fails(2, "did you mean `front`");
    desk.cli("release front --percent 101").await.fails(2, "101");
    desk.cli("release front --percent 10").await.fails(1, "nothing to share");
    let budget = "kind: Budget\nname: day\nmax_tokens_per_day: 5\n";
    desk.cli("apply --draft -f -").stdin(budget).await.fails(2, "cannot be a draft");

    let front = |more: &str| format!("---\nkind: Agent\nname: front\n{more}\n");
    desk.draft(&(desk.fake.model("spare") + &front("model: spare"))).await;
    desk.cli("delete model spare").await.ok();
    desk.cli("release front").await.fails(1, "needs Model `spare`");
    desk.draft(&(desk.fake.tool("extra", "read") + &front("model: main\ntools: [extra]"))).await;
    desk.cli("release front").await.ok();
    desk.cli("rollback front").await.ok();
    desk.cli("delete tool extra").await.ok();
    for version in [" 3", ""] {
        desk.cli(&format!("release front{version}")).await.fails(1, "needs Tool `extra`");
    }
    desk.cli("rollback front 2").await.fails(1, "never had all users");
    desk.cli("secrets set key --host 127.0.0.1").stdin("sk-1").await.ok();
    desk.draft(&(desk.fake.model("keyed") + "secret: key\n" + &front("model: keyed"))).await;
    desk.cli("secrets delete key").await.ok();
    desk.cli("release front").await.fails(1, "`key`");
    assert_eq!(desk.anns().await, all(1));
    let user = desk.mesh.create_key("default", "bo", &["user"]).await;
    desk.cli("release front 1").key(&user).await.fails(1, "admin");
}

#[tokio::test]
async fn a_gate_takes_an_experiment_on_exactly_the_versions_and_the_current_dataset() {
    let desk = Desk::on(Mesh::start().await).await;
    desk.mesh.apply(&(desk.graph(1) + "gate: {dataset: cases}\n")).await;
    // The draft leaves the gate out, which does not free it.
    desk.draft(&desk.graph(2)).await;
    let refused = async |cause| desk.cli("release front").await.fails(1, cause);
    let evaluate = async |answer: &str, flags: &str| {
        let file = desk
            .mesh
            .file("cases.jsonl", json!({"input": "Hi", "reference_answer": answer}).to_string());
        desk.cli(&format!("eval run {file} --agent front {flags}")).await.code
    };
    refused("there is no dataset").await;
    assert_eq!(evaluate("stamp", "--repeats 1").await, 0);
    refused("no experiment has finished").await;
    assert_eq!(evaluate("stamp", "--draft --model mind").await, 0);
    refused("no experiment has finished").await;
    assert_eq!(evaluate("nonsense", "--draft --answer-match f1 --min-f1 0").await, 0);
    refused("a flag for scoring").await;
    assert_eq!(evaluate("nonsense", "--draft --min completion_rate=0").await, 0);
    refused("fails `no failed trial`").await;

    assert_eq!(evaluate("stamp", "--draft").await, 0);
    desk.cli("release front --dry-run").await.ok();
    desk.draft(&desk.stamp(3)).await;
    refused("no experiment has finished").await;
    assert_eq!(desk.anns().await, all(1));
    assert_eq!(evaluate("stamp", "--agent-version 3").await, 0);
    assert!(desk.cli("release front 3").await.ok().contains("Passed the gate on cases in exp_"));
    assert_eq!(desk.anns().await, "front-2 stamp-3 expert-2 mind-2");
}
