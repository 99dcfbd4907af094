use super::*;

/// Holds the model's replies for every order from `first` on.
fn hold_orders(shop: &Shop, first: usize) -> Gate {
    let gate = Gate::default();
    let held = gate.clone();
    shop.fake.on_model(move |request| {
        let free = (0..first).any(|order| request.body.contains(&format!("#{order}?")));
        if free { model(request) } else { model(request).held(&held) }
    });
    gate
}

async fn both_runs_are_cancelled(shop: &Shop) {
    eventually("both runs to be cancelled", async || {
        let listed =
            shop.mesh.cli(["runs", "list", "--origin", "experiment", "--state", "cancelled"]);
        (listed.json().await["runs"].as_array()?.len() == 2).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_experiment_survives_a_killed_evaluator_and_repeats_no_model_call() {
    let shop = Shop::open().await;
    let gate = hold_orders(&shop, 3);
    let mut command = shop.try_cases(&order_cases(9), &["--concurrency", "2", "--json"]).spawn();
    gate.reached(2).await;
    assert_eq!(shop.fake.model_requests().len(), 3 * 2 + 2);
    shop.mesh.crash("evaluator", Signal::KILL).await;
    gate.open();

    let output = command.exit().await;
    assert_eq!((output.code, &output.json()["metrics"]["passed"]), (0, &json!(9)), "{output}");
    assert_eq!(shop.fake.model_requests().len(), 9 * 2);
}

#[tokio::test]
async fn cancelling_stops_the_runs_in_flight_and_keeps_the_finished_trials() {
    let shop = Shop::open().await;
    let gate = hold_orders(&shop, 3);
    let experiment =
        shop.try_cases(&order_cases(9), &["--concurrency", "2", "--detach"]).await.ok();
    let experiment = experiment.trim();
    gate.reached(2).await;
    shop.eval(&["datasets", "cases", "--delete"]).await.fails(1, "running");

    let cancelled = shop.eval(&["cancel", experiment]).json().await;
    assert_eq!(cancelled["state"], "EXPERIMENT_STATE_CANCELLED");
    assert_eq!(cancelled["metrics"]["passed"], 3);
    both_runs_are_cancelled(&shop).await;
    assert_eq!(shop.eval(&["show", experiment]).await.code, 1);
    assert_eq!(shop.fake.model_requests().len(), 3 * 2 + 2);
}

#[tokio::test]
async fn cancelling_stops_the_runs_that_a_killed_evaluator_left() {
    let shop = Shop::open().await;
    let gate = hold_orders(&shop, 0);
    let experiment = shop.try_cases(&order_cases(2), &["--detach"]).await.ok();
    gate.reached(2).await;
    shop.mesh.crash("evaluator", Signal::KILL).await;
    eventually("the evaluator to answer", async || {
        (shop.eval(&["cancel", experiment.trim()]).await.code == 0).then_some(())
    })
    .await;
    both_runs_are_cancelled(&shop).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_second_replica_takes_over_from_a_paused_one_on_postgres() {
    let shop = Shop::on(Mesh::builder().postgres().start().await).await;
    let gate = hold_orders(&shop, 3);
    let experiment =
        shop.try_cases(&order_cases(9), &["--concurrency", "2", "--detach"]).await.ok();
    gate.reached(2).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _second = shop.mesh.replica("evaluator", &listener, &[]);
    let first = shop.mesh.service("evaluator").pid;
    signal(first, Signal::STOP);
    gate.open();
    shop.fake.received(MODEL_PATH, 9 * 2).await;
    signal(first, Signal::CONT);

    let report = shop.eval(&["show", experiment.trim()]).json().await;
    assert_eq!(report["metrics"]["passed"], 9);
    assert_eq!(shop.fake.model_requests().len(), 9 * 2);
}

#[tokio::test]
async fn a_terminal_shows_progress_and_an_interrupt_cancels() {
    let shop = Shop::open().await;
    let _gate = hold_orders(&shop, 3);
    let mut terminal = Terminal::start(shop.try_cases(&order_cases(9), &[]).env("TERM", "xterm"));
    terminal.expect("3/9 trials").await;
    signal(terminal.pid(), Signal::INT);
    assert_eq!(terminal.exit().await, 130);
    let listed = shop.eval(&["list"]).json().await;
    assert_eq!(each(&listed["experiments"], "state"), json!(["EXPERIMENT_STATE_CANCELLED"]));
}
