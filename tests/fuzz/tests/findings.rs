//! The seeds of each target, and the inputs on which a parser once failed.

use reins_fuzz::TARGETS;

#[test]
fn every_target_holds_on_its_seeds() {
    for target in TARGETS {
        for seed in (target.seeds)() {
            (target.run)(&seed);
        }
    }
}
