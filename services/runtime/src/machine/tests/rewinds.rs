//! A run whose journal has lost its latest events.

use super::*;

const NO_EFFECT: Decision = Decision::Outcome { happened: false, output: String::new() };

impl Bench {
    /// Has the model make a write, and returns whether that is sent.
    fn sends(&mut self, id: &str, tool: &str, write: Outcome) -> bool {
        self.prepare();
        self.reply("", &[(id, tool)]);
        self.answer(id, write);
        self.machine.effects() == [EffectId::Send(self.at(id))]
    }
}

#[test]
fn a_write_is_sent_only_once_a_person_has_found_that_it_had_no_effect() {
    let mut bench = Bench::new(v1::Agent::default());
    bench.give(Input::Rewound(1));
    assert!(!bench.sends("refund", "refund", WRITE));
    assert_eq!(bench.run().pending_calls[0].kind(), PendingKind::UnknownOutcome);
    assert_eq!(bench.decide("refund", &HAPPENED), Err(Refusal::TooEarly(30_000)));
    bench.wait(30);
    bench.decide("refund", &HAPPENED).unwrap();

    // Its key may have been used for other arguments, so an idempotent write is no exception.
    bench.crash();
    assert!(!bench.sends("upsert", "upsert", write(true)));
    bench.decide("upsert", &NO_EFFECT).unwrap();
    assert!(bench.sends("again", "upsert", write(true)));
    bench.answer("again", ok("stored"));

    // The last one may have been sent and refused, and this one made in its place.
    assert!(!bench.sends("mail", "mail", WRITE));
}

#[test]
fn a_decision_that_is_made_again_neither_repeats_the_write_nor_rules_it_out() {
    let mut bench = Bench::new(v1::Agent::default());
    bench.reply("", &[("a", "refund"), ("b", "mail")]);
    bench.answer("a", ask(60));
    bench.answer("b", ask(60));
    bench.give(Input::Rewound(1));

    bench.decide("b", &Decision::Approval { approved: false, comment: String::new() }).unwrap();
    bench.decide("a", &APPROVE).unwrap();
    bench.answer("a", WRITE);
    assert_eq!(bench.machine.effects(), []);
    bench.wait(30);
    bench.decide("a", &HAPPENED).unwrap();
    assert!(bench.results()[1].contains("it may have run"), "{:?}", bench.results());
}
