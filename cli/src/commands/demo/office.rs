//! The demo's tools: a calendar and a mail server, as the HTTP service that a team would have.

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use jiff::ToSpan;
use jiff::civil::{Date, Weekday};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::output::{self, Style};

const MORNING: &str = "09:00-12:00";
const AFTERNOON: &str = "14:00-17:00";
const MOST_DAYS: usize = 62;

/// Zhang San's week, which repeats.
const MEETINGS: [(Weekday, &str, &str); 6] = [
    (Weekday::Monday, MORNING, "Planning"),
    (Weekday::Monday, AFTERNOON, "Design review"),
    (Weekday::Wednesday, MORNING, "Customer visit"),
    (Weekday::Wednesday, AFTERNOON, "Customer visit"),
    (Weekday::Thursday, MORNING, "Interviews"),
    (Weekday::Friday, AFTERNOON, "Retrospective"),
];

pub async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let routes = Router::new().route("/calendar", post(calendar)).route("/email", post(email));
    axum::serve(listener, routes).await
}

#[derive(Deserialize)]
struct Query {
    person: String,
    start: String,
    end: String,
}

async fn calendar(Json(query): Json<Query>) -> Result<Json<Value>, (StatusCode, String)> {
    if !["zhangsan", "张三"].contains(&query.person.to_lowercase().replace(' ', "").as_str()) {
        return Err((StatusCode::NOT_FOUND, "only Zhang San has a calendar here".into()));
    }
    let date = |text: &str| {
        text.parse::<Date>()
            .map_err(|_| (StatusCode::BAD_REQUEST, format!("{text} is not YYYY-MM-DD")))
    };
    let (start, end) = (date(&query.start)?, date(&query.end)?);
    let days = start.series(1.day()).take_while(|day| *day <= end).take(MOST_DAYS);

    let (mut meetings, mut mornings, mut afternoons) = (Vec::new(), Vec::new(), Vec::new());
    for day in days.filter(|day| !matches!(day.weekday(), Weekday::Saturday | Weekday::Sunday)) {
        for (hours, free) in [(MORNING, &mut mornings), (AFTERNOON, &mut afternoons)] {
            match MEETINGS.iter().find(|(on, at, _)| (*on, *at) == (day.weekday(), hours)) {
                Some((.., title)) => meetings.push(format!("{day} {hours} {title}")),
                None => free.push(format!("{day} {hours}")),
            }
        }
    }
    Ok(Json(json!({
        "free_afternoons": afternoons,
        "free_mornings": mornings,
        "meetings": meetings,
        "email": "zhang.san@example.com",
    })))
}

#[derive(Deserialize)]
struct Email {
    to: String,
    subject: String,
    body: String,
}

async fn email(Json(Email { to, subject, body }): Json<Email>) -> String {
    output::note(Style::Faint, &format!("  (the demo's mail server got “{subject}: {body}”)"));
    format!("accepted for {to}")
}
