//! A run whose journal has lost its latest events.

use super::*;

const NO_EFFECT: Decision = Decision::Outcome { happened: false, output: String::new() };

impl Harness {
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
    let mut harness = Harness::new(v1::Agent::default());
    harness.give(Input::Rewound(1));
    assert!(!harness.sends("refund", "refund", WRITE));
    assert_eq!(harness.run().pending_calls[0].kind(), PendingKind::UnknownOutcome);
    assert_eq!(harness.decide("refund", &HAPPENED), Err(Refusal::TooEarly(30_000)));
    harness.wait(30);
    harness.decide("refund", &HAPPENED).unwrap();

    // Its key may have been used for other arguments, so an idempotent write is no exception.
    harness.crash();
    assert!(!harness.sends("upsert", "upsert", write(true)));
    harness.decide("upsert", &NO_EFFECT).unwrap();
    assert!(harness.sends("again", "upsert", write(true)));
    harness.answer("again", ok("stored"));

    // The last one may have been sent and refused, and this one made in its place.
    assert!(!harness.sends("mail", "mail", WRITE));
}

#[test]
fn a_decision_that_is_made_again_neither_repeats_the_write_nor_rules_it_out() {
    let mut harness = Harness::new(v1::Agent::default());
    harness.reply("", &[("a", "refund"), ("b", "mail")]);
    harness.answer("a", ask(60));
    harness.answer("b", ask(60));
    harness.give(Input::Rewound(1));

    harness.decide("b", &Decision::Approval { approved: false, comment: String::new() }).unwrap();
    harness.decide("a", &APPROVE).unwrap();
    harness.answer("a", WRITE);
    assert_eq!(harness.machine.effects(), []);
    harness.wait(30);
    harness.decide("a", &HAPPENED).unwrap();
    assert!(harness.results()[1].contains("it may have run"), "{:?}", harness.results());
}
