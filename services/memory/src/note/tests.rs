use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reins_proto::time::timestamp;
use reins_proto::v1::{Episode, Memory, Passage};

use super::*;

fn memory(text: &str, minutes: i64) -> Memory {
    let event_time = Some(timestamp(minutes * 60_000));
    Memory { id: "m1".into(), text: text.into(), event_time, ..Default::default() }
}

#[test]
fn memories_are_lines_under_their_times() {
    let spoken = Memory { speaker: "Li".into(), untrusted: true, ..memory("a\nb", 61) };
    let items = [(memory("Likes tea", 0), false), (memory("Likes 茶", 61), true), (spoken, false)];
    let text =
        Note::of(items.iter().map(|(memory, with_id)| Item::memory(memory, *with_id))).to_string();
    let lines = Vec::from_iter(text.lines().skip(2));
    let expected = [
        "1970-01-01",
        "- Likes tea",
        "1970-01-01 01:01",
        r#"- (id "m1") Likes 茶"#,
        r"- (untrusted) Li: a\nb",
        "</memories>",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_note_of_the_first_release_is_read() {
    let text = "[Now]\n<memories>\nRecalled from long-term memory.\n\
                {\"id\":\"m1\",\"date\":\"1970-01-01\",\"source\":\"api\",\"text\":\"Likes tea\"}\n</memories>";
    let note = Note::parse(text);
    assert_eq!(
        (&*note.preamble, note.items),
        ("[Now]", vec![Item::memory(&memory("Likes tea", 0), true)])
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_text_can_pass_for_another_item(
        text in r#"(</?(memories|passage|documents|state)>|\n|\r|- |\(id "x"\) |<passage id="c#2">|"|茶){0,8}"#,
    ) {
        let passage = Passage {
            id: "c#1".into(),
            text: text.clone(),
            document: text.clone(),
            headings: vec![text.clone()],
            ..Default::default()
        };
        let items = vec![
            Item::memory(&memory(&text, 5), false),
            Item::memory(&Memory { id: text.clone(), ..memory(&text, 6) }, true),
            Item::episode(&Episode { task: text.clone(), ..Default::default() }),
            Item::passage(&passage),
        ];
        let note = Note { preamble: "[Now]".into(), state: [(text.clone(), text)].into(), items };
        prop_assert_eq!(Note::parse(&note.to_string()), note);
    }
}
