//! Runs a target under libFuzzer, for `../run`. A finding does not end the search, so that the
//! commonest does not hide the others: for each place that panics, the shortest input is kept.

#![no_main]

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use reins_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let (name, names) =
        (env::var("REINS_FUZZ_TARGET").unwrap_or_default(), TARGETS.map(|it| it.name));
    let target = TARGETS.into_iter().find(|target| target.name == name);
    target.unwrap_or_else(|| panic!("there is no target `{name}`; expected one of {names:?}"))
});
/// The place and the message of the latest panic.
static PANIC: Mutex<(String, String)> = Mutex::new((String::new(), String::new()));
/// For each place that has panicked, the length of the input that is kept.
static SHORTEST: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

fuzz_target!(init: prepare(), |input: &[u8]| {
    if panic::catch_unwind(|| (TARGET.run)(input)).is_err() {
        keep(input);
    }
});

// Bytes that change at random seldom give a new order of events or keys, so lines move too.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let mut lines: Vec<_> = data[..size].split_inclusive(|byte| *byte == b'\n').collect();
    if lines.len() < 3 || rng.u8(..4) > 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let start = rng.usize(..lines.len());
    let run = start..lines.len().min(start + rng.usize(1..=3));
    let moved: Vec<_> = if rng.bool() { lines.drain(run).collect() } else { lines[run].to_vec() };
    if rng.u8(..4) > 0 {
        let at = rng.usize(..=lines.len());
        lines.splice(at..at, moved);
    }
    let mutated = lines.concat();
    let size = mutated.len().min(max_size);
    data[..size].copy_from_slice(&mutated[..size]);
    size
});

/// Writes the seeds and the dictionary to the working folder, before libFuzzer looks for them.
fn prepare() {
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        write(format!("corpus/seed-{number}"), seed);
    }
    let entry = |word: &String| {
        let escaped = word.bytes().map(|byte| format!("\\x{byte:02x}"));
        ["\"", &String::from_iter(escaped), "\"\n"].concat()
    };
    write("words", String::from_iter((TARGET.words)().iter().map(entry)).as_bytes());

    panic::set_hook(Box::new(|info| {
        let place = info.location().map(|at| {
            format!(
                "{}-{}",
                Path::new(at.file()).file_name().unwrap_or_default().display(),
                at.line()
            )
        });
        *PANIC.lock().expect("no panic holds it") = (place.unwrap_or_default(), info.to_string());
    }));
}

fn keep(input: &[u8]) {
    let (place, message) = PANIC.lock().expect("no panic holds it").clone();
    let mut shortest = SHORTEST.lock().expect("no panic holds it");
    if shortest.get(&place).is_none_or(|length| input.len() < *length) {
        write(format!("findings/{place}"), input);
        let report = format!("b\"{}\"\n{message}\n", input.escape_ascii());
        write(format!("findings/{place}.txt"), report.as_bytes());
        shortest.insert(place, input.len());
    }
}

fn write(path: impl AsRef<Path>, bytes: &[u8]) {
    fs::write(path, bytes).expect("the working folder can be written to");
}
