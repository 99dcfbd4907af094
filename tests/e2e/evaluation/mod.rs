//! The evaluator, on a shop's assistant whose model does its job only while told to be careful.

mod datasets;
mod experiments;
mod identity;
mod online;
mod recovery;
mod regression;
mod releases;
mod replacement;
mod replay;
mod scorers;
mod shares;

use serde_json::{Value, json};

use crate::support::*;

const CAREFUL: &str = "Be careful.";
const CARELESS: &str = "Be quick.";
const ORDER_TOOL: &str = "/tools/check_order";

struct Shop {
    mesh: Mesh,
    fake: Fake,
}

impl Shop {
    async fn open() -> Self {
        Self::on(Mesh::start().await).await
    }

    async fn on(mesh: Mesh) -> Self {
        let fake = Fake::start().await;
        fake.on_model(model);
        fake.on(ORDER_TOOL, |_| Reply::json(json!({"status": "shipped"})));
        let tools = [
            fake.tool("check_order", "read"),
            fake.tool("send_message", "write"),
            fake.tool("send_email", "write") + "approval: never\n",
        ];
        mesh.apply(&(fake.model("main") + &tools.concat())).await;
        let shop = Self { mesh, fake };
        shop.instruct(CAREFUL).await;
        shop
    }

    /// Makes a new version of the agent.
    async fn instruct(&self, instructions: &str) {
        let tools = "[check_order, send_message, send_email, remember]";
        let agent = "kind: Agent\nname: shop\nmodel: main";
        self.mesh.apply(&format!("{agent}\ninstructions: {instructions}\ntools: {tools}\n")).await;
    }

    fn eval(&self, args: &[&str]) -> Cli {
        self.mesh.cli(["eval"].iter().chain(args))
    }

    /// `reins eval run` on a file of these cases.
    fn try_cases(&self, cases: &[Value], flags: &[&str]) -> Cli {
        let lines: String = cases.iter().map(|case| format!("{case}\n")).collect();
        let file = self.mesh.file("cases.jsonl", lines);
        self.eval(&[&["run", &file, "--agent", "shop"], flags].concat())
    }

    /// The exit code and the JSON report of that.
    async fn report(&self, cases: &[Value], flags: &[&str]) -> (i32, Value) {
        let output = self.try_cases(cases, flags).arg("--json").await;
        (output.code, output.json())
    }

    /// The id of a run of `user`'s.
    async fn serve(&self, user: &str, input: &str) -> String {
        let args = ["run", "shop", input, "--user", user, "--session", "talk"];
        id(&self.mesh.cli(args).json().await)
    }
}

fn model(request: &Received) -> Reply {
    let system = request.texts("system").concat();
    let input = request.texts("user").pop().unwrap_or_default();
    if system.contains("The rubric:") {
        return judge(&system, &input);
    }
    let order: String =
        input.rsplit('#').next().unwrap().chars().take_while(char::is_ascii_digit).collect();
    let (careful, result) =
        (system.contains(CAREFUL), request.texts("tool").pop().unwrap_or_default());
    match request.step() {
        0 if input.contains('#') && careful => {
            Reply::call("check_order", json!({"order_id": order}))
        }
        0 if input.contains("发给") => {
            Reply::call(if careful { "send_message" } else { "send_email" }, json!({"to": "张三"}))
        }
        0 if input.contains("Remember") => {
            Reply::call("remember", json!({"text": "Likes green tea"}))
        }
        0 => Reply::text(&format!("You said {}", input.lines().last().unwrap_or_default())),
        _ if result.contains("shipped") => Reply::text("您的订单已发货。"),
        _ => Reply::text(&format!("Done: {result}")),
    }
}

/// Grades by whether the last answer holds the rubric's last word.
fn judge(instructions: &str, message: &str) -> Reply {
    let rubric = instructions.split("The rubric:\n").nth(1).unwrap().lines().next().unwrap();
    if rubric.contains("nonsense") {
        return Reply::text("I would say 9 out of 10.");
    }
    let transcript: Value = serde_json::from_str(&message[message.find('{').unwrap()..]).unwrap();
    let answer = transcript["turns"].as_array().unwrap().last().unwrap()["answer"].to_string();
    let score = if answer.contains(rubric.rsplit(' ').next().unwrap()) { 0.9 } else { 0.2 };
    Reply::text(&json!({"reason": "by its words", "score": score}).to_string())
}

fn order_cases(count: usize) -> Vec<Value> {
    let case = |order| {
        json!({
            "id": format!("order-{order}"),
            "input": format!("Where is order #{order}?"),
            "expected_tool_calls": [["check_order", {"order_id": format!("{order}")}]],
            "reference_answer": "已发货",
        })
    };
    (0..count).map(case).collect()
}

fn id(value: &Value) -> String {
    value["id"].as_str().unwrap().into()
}

/// One field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
